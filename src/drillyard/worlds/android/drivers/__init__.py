"""Devices outside this process."""
