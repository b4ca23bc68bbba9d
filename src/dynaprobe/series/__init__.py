"""Real series: reading files, public data sets, windows and injection."""
