"""Grades what an agent left, in a view of its sandbox that it cannot reach."""
