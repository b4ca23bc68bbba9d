"""The built-in laws. Each module defines one, as LAW."""
