"""Activation patching: which activations carry the difference between the forecasts of two series."""
