"""Optimized replacements for upstream modules. Each computes the same function as the module that it replaces."""
