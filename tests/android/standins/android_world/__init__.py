"""A stand-in with the few names of android_world that the bridge uses, on the simulated phone."""
