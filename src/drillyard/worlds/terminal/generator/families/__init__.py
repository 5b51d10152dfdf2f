"""The families, by subject. A function here that is marked with `@family` is found without being listed anywhere."""
