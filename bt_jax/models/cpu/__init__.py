"""Convolutions and pools, rewritten for the CPU. Accelerators get XLA's own."""
