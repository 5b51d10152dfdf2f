"""One thin adapter for each outside system. Each imports its system only when it is used."""
