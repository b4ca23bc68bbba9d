"""The concept forecasting study: forecasts that are computed from named concepts."""
