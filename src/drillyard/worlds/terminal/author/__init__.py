"""Terminal tasks that a model writes, stage by stage."""

STAGES = ("description", "novelty", "initial_tests", "container", "final_tests", "solution", "check")
