"""The worlds, each with its task formats."""
