# The published covariate response. docs/results/forecasting.md says where to get bike-sharing.csv.
models: [chronos-2]
datasets: [bike-sharing.csv, ETTh1]
panel:
  target: users
covariate_response:
  context: 192
  window_count: 12
  probe_window_count: 128
