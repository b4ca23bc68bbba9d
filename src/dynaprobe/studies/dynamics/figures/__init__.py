"""The figures of the main study. Each is drawn from its table alone."""
