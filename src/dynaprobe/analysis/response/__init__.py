"""Measures of how a forecast changes between the series of a matched pair."""
