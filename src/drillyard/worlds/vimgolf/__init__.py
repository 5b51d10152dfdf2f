"""The VimGolf world: turn an input into a target in real Vim, in few keystrokes. Three environments share its data."""
