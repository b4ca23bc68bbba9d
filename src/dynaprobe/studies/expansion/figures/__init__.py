"""The figures of the concept–residual expansion study."""
