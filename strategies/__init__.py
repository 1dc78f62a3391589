"""The named strategies, as YAML: one file a family."""
