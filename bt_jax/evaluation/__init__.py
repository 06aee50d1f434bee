"""Metrics with their uncertainty, and calibration."""
