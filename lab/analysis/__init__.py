"""Describing predictions."""
