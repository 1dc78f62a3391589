"""A strategy for each case."""
