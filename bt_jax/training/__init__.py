"""One pure train step, the loop around it, and batched inference."""
