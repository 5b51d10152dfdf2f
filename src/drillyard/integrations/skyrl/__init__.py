"""SkyRL: our worlds as its environments, a generator over our episode loop, and an entry point."""
