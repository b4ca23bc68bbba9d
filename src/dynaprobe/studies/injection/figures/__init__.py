"""The figures of the injection study. Each is drawn from its table alone."""
