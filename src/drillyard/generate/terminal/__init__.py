"""Terminal tasks, made by program from families."""
