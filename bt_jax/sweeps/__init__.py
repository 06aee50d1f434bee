"""Many runs: their trials, and the ways to launch them."""
