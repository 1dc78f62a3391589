"""The algorithms, apart from those for sheets, that operations are made of."""
