"""Probes that read a value from a model's hidden states."""
