"""Environments on the nodes of a Ray cluster.

Only environments move. The episode loop, the policy and the run folder stay in the calling process, and a task carries
its own files, so the nodes share no file system. A lost node is a fault like any other: its episodes are run again.
"""
