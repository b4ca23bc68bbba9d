"""Dynamical laws, the datasets of series drawn from them, and their conditional references."""
