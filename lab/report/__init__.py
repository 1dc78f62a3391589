"""The HTML pages. Each is one file with no script, which asks the network for nothing."""
