"""Settings, specs, table columns and report elements that all studies share."""
