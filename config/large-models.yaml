# Chronos-2 and TimesFM at the default sizes, except for fewer state-matched pairs.
models: [chronos-2, timesfm-2.5]
pairs: {matched_count: 64}
