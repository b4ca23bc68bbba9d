"""The model contract, and one adapter per family."""
