"""What answers a prompt: a served model, a local one, the reference solution, or nothing."""
