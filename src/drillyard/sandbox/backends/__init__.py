"""Runs an image: the back ends, the lasting shell and an image's own services."""
