"""Explains single forecasts, and measures how a model responds to a covariate with a known effect."""
