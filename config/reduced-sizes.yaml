# Sizes at which the slowest checkpoints run on a CPU: snakemake --configfile config/reduced-sizes.yaml.
# Probe scores and deployed gains grow with these sizes, so the two default models are included for comparison.
models: [ttm-r2, chronos-bolt-tiny, flowstate, patchtst-fm]
probe: {train: 64, validation: 24, test: 40}
pairs: {count: 16, noisy_count: 24, matched_count: 24}
spectrum: {periods: [4, 8, 16, 28, 64, 128, 256, 512], count: 12, train: 32, validation: 12, test: 16}
geometry:
  discovery: 64
  selection: 12
  evaluation: 16
  readout_layers: 1
  profile_layers: 1
  profile_evaluation: 8
injection: {train: 40, validation: 12, test: 16}
