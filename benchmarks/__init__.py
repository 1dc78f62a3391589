"""Timings as ratios to a yardstick measured in the same run. `python -m benchmarks --help` tells how to run them."""
