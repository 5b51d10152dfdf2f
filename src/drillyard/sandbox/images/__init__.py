"""Builds images from Dockerfiles, Apptainer definitions and Compose files."""
