"""One adapter per model family. Each has `load_network(checkpoint)`, which returns a `Network`."""
