"""A terminal task as a folder of Harbor or of Endless Terminals."""
