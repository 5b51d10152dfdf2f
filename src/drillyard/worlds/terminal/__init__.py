"""The terminal world: a shell in a sandbox, graded by tests on what the agent leaves behind."""
