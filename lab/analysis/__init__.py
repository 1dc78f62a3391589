"""Describing predictions, and choosing a strategy for each case."""
