"""The one episode loop, running many episodes, and the folder that keeps them."""
