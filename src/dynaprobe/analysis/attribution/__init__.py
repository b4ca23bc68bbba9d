"""Attributes one forecast to its inputs: Shapley values and integrated gradients."""
