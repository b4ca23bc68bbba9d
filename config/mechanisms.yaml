# The published study of the drive frequency, docs/results/mechanisms.md.
models: [chronos-bolt-tiny, chronos-2]
laws: [FD]
probe:
  train: 512
  validation: 128
  test: 128
mechanisms:
  parameter: WC
  state_matched: true
  pair_count: 256
  patching_pair_count: 32
  pair_fractions: {chronos-2: 0.125}
  random_count: 2
  feature_count: 1024
  step_count: 500
