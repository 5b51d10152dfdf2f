"""verl: an agent loop over our episode loop, and an entry point."""
