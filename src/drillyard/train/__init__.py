"""The embedded trainer. Only `settings`, `samples` and `advantages` can be imported without torch."""
