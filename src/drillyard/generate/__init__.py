"""Makes tasks, and keeps only those that `check` proves."""
