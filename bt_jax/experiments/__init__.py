"""Stages, the pipelines made of them, and the run folder."""
