"""The worlds. Each has its environment, task formats, generator, probes and exporters in its own package."""
