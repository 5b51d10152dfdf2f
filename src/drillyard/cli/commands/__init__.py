"""One module a command, with a docstring (its summary, then an example), `add_arguments` and `run`."""
