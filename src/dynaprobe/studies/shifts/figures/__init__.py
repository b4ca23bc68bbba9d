"""The figures of the non-stationarity study."""
