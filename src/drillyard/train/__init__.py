"""The embedded trainer. `settings`, `samples`, `advantages` and `credit` can be imported without torch."""
