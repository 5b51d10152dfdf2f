"""A person in the agent's place."""
