"""The figures of the concept forecasting study."""
