"""The AgentBench OS world: questions about a Linux machine and changes to make to it, in AgentBench's own format."""
