"""A validated chain of operations, the named ones, and running and scoring them."""
