"""The catalogue of operations: one module a family, each operation a plain typed function."""
