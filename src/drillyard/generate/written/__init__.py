"""Terminal tasks that a model writes, stage by stage."""
