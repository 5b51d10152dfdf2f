"""One family a file. A file here that defines `FAMILY` is found without being listed anywhere."""
