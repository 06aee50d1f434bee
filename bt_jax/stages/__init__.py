"""Stored features, networks and outputs, which the pipelines share."""
