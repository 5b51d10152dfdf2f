"""The command line: parse, call one function, print. Import the rest only inside `run`, so that --help is quick."""
