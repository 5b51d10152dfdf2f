"""The simulated phone. It is not Android, and its scores are not AndroidWorld scores."""
