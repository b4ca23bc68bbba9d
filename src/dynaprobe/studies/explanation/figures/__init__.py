"""The figures of the explanation study."""
