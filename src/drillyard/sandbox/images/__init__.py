"""Builds images from Dockerfiles and Apptainer definitions."""
