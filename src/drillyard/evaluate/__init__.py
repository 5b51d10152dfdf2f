"""Scores a policy on tasks, and proves or flags the tasks themselves."""
