"""What runs inside the sandbox, under the image's own Python."""
