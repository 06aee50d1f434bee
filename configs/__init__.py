"""One `get_config(variant)` a file."""
