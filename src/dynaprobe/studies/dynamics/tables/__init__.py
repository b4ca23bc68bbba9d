"""The tables of the main study."""
