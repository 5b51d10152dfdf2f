"""Pages about a run, served live or written as one file. They need no network, and all text in them is escaped."""
