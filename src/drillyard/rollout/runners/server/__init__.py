"""Episodes on `drillyard serve`. Nothing here needs a sandbox, so it works on any operating system."""
