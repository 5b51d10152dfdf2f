"""Outside agents: a program in the task's sandbox, whose requests to a model are the episode's turns."""
