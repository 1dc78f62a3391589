"""Tracing, ordering, fitting and drawing sheets; their tunnels and faults."""
