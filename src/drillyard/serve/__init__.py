"""`serve`: any world's tasks over HTTP, in the protocols of AgentBench's task server and of OpenTinker."""
