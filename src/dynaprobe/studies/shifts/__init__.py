"""The non-stationarity study: which departures from a stable regime can a probe detect, and at what strength?"""
