"""Images, the back ends that run them, the lasting shell and the grader."""
