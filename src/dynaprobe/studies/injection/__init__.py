"""The injection study: whether a forecast continues a trend or a cycle that is added to real series."""
