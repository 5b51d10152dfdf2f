"""AReaL: a workflow over our episode loop, and an entry point."""
