"""The tables of the injection study."""
