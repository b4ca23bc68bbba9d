"""The figures of the mechanisms study. Each draws one result of the Python API, or a table of several models."""
