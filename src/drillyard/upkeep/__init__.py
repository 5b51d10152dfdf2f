"""Looks after the machine: `doctor` and `clean`."""
