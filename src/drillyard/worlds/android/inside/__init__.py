"""Programs that run in another Python environment. They import nothing from drillyard."""
