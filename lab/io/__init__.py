"""YAML, CSV, and claiming and replacing an output."""
