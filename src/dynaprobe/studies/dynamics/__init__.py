"""The main study: which parameters of synthetic laws a model encodes, uses, and can be edited to use."""
