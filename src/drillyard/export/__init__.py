"""Writes tasks for other tools, split into training and validation."""
