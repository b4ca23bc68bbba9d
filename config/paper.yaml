# The paper's scale: snakemake --configfile config/paper.yaml. docs/results/model-speed.md estimates its cost.
# The paper's own settings are not public, so these sizes are our reconstruction.
models: [ttm-r2, chronos-bolt-tiny, chronos-bolt-small, chronos-2, timesfm-2.5]
# Without this limit, features and directions would take over 300 GB. docs/results/performance.md has the disk space.
max_intermediates: 4
probe: {train: 4096, validation: 1024, test: 2048}
pairs: {count: 1024, noisy_count: 4096}
geometry:
  discovery: 4096
  selection: 512
  evaluation: 512
  readout_layers: all
  profile_layers: all
  profile_discovery: 1024
  profile_evaluation: 256
  chunk: 512
injection: {train: 4096, validation: 1024, test: 2048}
