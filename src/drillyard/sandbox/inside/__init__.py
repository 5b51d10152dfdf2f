"""Code that runs in the helper processes, not in drillyard's own. It imports only the standard library and itself.

Until a process has dropped its privileges it must import nothing, because after `setns` every path is the agent's.
"""
