"""Metrics with their uncertainty, calibration, and pages that show them."""
