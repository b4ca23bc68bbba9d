"""Where a model represents a parameter and whether it uses it: probes, erasure, patching and autoencoders."""
