"""Repair tasks from a user's code base. The folder is only read, and its commands run only in sandboxes."""
