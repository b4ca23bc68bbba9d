"""Statistics that depend on no model or law: linear probes, the bootstrap, and statistics of windows."""
