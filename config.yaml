# All settings, with their defaults. Edit them here, or override them on the command line:
#   --config 'models=[chronos-2]' 'probe={train: 512}'

# Model names (see `dynaprobe models`), hub ids, checkpoint directories, or file.py:function. Append @revision to pin a
# hub revision, and write {my-name: source} to choose a model's name.
models: [ttm-r2, chronos-bolt-tiny]
# Law codes (see `dynaprobe laws`), or file.py:object. Figure 6 shows SS, TW and FD if they are listed.
laws: [LT, SN, AR, SA, RW, LS, RX, DO, CH, AM, SS, TW, FD]
# Public data sets, or paths of your own files. Write {my-name: path} to choose a data set's name.
datasets: [ETTh1, Electricity, Weather]
# A directory that holds ETTh1.csv, electricity.csv and weather.csv. With null, they are downloaded.
data_dir: null
# The seed of all random streams.
seed: 0
# The device that runs the models: auto, cpu or cuda.
device: auto
# With a number, the files in results/features/ and results/directions/ are deleted after use, and at most this many
# sets of them are on disk at a time. A set is one model's features, or its directions for one law. With null, they are
# kept for later runs.
max_intermediates: null
# The number of time steps that a model receives.
context: 512
# The number of time steps that a model forecasts.
horizon: 64
# Parameter ranges that replace the laws' defaults, such as {SC: [0.02, 0.1]}. Results depend on them.
ranges: {}

# How your files are read. A null setting is inferred from the file, and an ambiguous file gives an error.
reading:
  # Additional codes for a missing value, such as [9999].
  missing: []
  # The columns to read as series.
  columns: null
  # The column or columns that hold the time. With "none", the rows are taken as evenly spaced.
  time_column: null
  # The column or columns that identify the series of a long table, or "none" for a wide table.
  id_column: null
  # Whether 01/02/2024 is in February.
  day_first: null
  # A strptime format, such as "%d.%m.%Y".
  time_format: null
  # The decimal separator, which is a point or a comma.
  decimal: null
  # The column delimiter: one character, or the word tab.
  delimiter: null
  # The line number of the header, counted from 1, or 0 for a file without one.
  header_row: null
  # The text encoding.
  encoding: utf-8
  # The name of a workbook's sheet.
  sheet: null
  # Numbers that are data, although they look like a code for a missing value.
  valid_values: []
  # How rows with the same series and time are merged: sum, mean, first, last or missing.
  duplicates: null
  # The time step as a pandas alias, such as h, D or MS.
  frequency: null

# The roles of the columns in your files. Without a target, every remaining numeric column is one.
panel:
  # The columns to forecast.
  target: null
  # The columns that are known through the horizon, such as planned promotions.
  known_covariates: []
  # The columns that are known only up to the time of a forecast, such as footfall.
  past_covariates: []
  # With "zero", missing target values and missing time steps become 0, as sales data needs.
  fill: null

# The model totem, which is trained on the training splits of `datasets`.
totem:
  # The number of training steps, of 64 windows each.
  steps: 2000

# Confidence intervals.
bootstrap:
  # The number of resamples for each 95% interval.
  draws: 1000

# A finding is "yes" when its entire interval is above one threshold, and "no" when it is below another.
findings:
  # The accessibility above which a parameter is encoded.
  encoded_yes: 0.9
  # The accessibility below which it is not.
  encoded_no: 0.5
  # The normalized response above which a parameter is used.
  used_yes: 0.7
  # The normalized response below which it is not.
  used_no: 0.3
  # The deployed gain, as a fraction of the conditional reference's, above which a parameter is recoverable.
  recovered_yes: 0.7
  # The fraction below which it is not.
  recovered_no: 0.3

# Accessibility: the number of series per law in each split of a probe.
probe:
  # The series that the probe is fitted on.
  train: 1024
  # The series that select the layer and the penalty.
  validation: 256
  # The series that are scored.
  test: 512

# Response: the matched pairs of each law.
pairs:
  # The number of pairs.
  count: 256
  # The number of pairs for AR, RW and SS, whose responses are noisy.
  noisy_count: 1024
  # The number of resampled futures that each pair's gain is averaged over, for AR, SA and SS.
  futures: 64
  # The number of state-matched pairs. With null, it equals `count`.
  matched_count: null

# The response spectrum: accessibility and response against the period of a sinusoid.
spectrum:
  # The periods in steps, from 3 to `context`. With null, there are four per octave, from 4 to `context`.
  periods: null
  # The number of matched pairs per period, and of state-matched pairs.
  count: 64
  # The number of series per period that the probe is fitted on.
  train: 128
  # The number of series that select the probe's layer and penalty.
  validation: 32
  # The number of series that the probe is scored on.
  test: 64

# Jacobian inversion and edits.
geometry:
  # The number of pairs per law that the subspace and the readout are fitted on.
  discovery: 1024
  # The number of pairs that select the penalty, the layer and the rank.
  selection: 128
  # The number of pairs that are scored.
  evaluation: 128
  # The parameter difference within a pair: small, middle or large.
  step: middle
  # The tokens to edit: "read" for those that the forecast is read from, or "all".
  positions: read
  # The damping of the inversion, as a fraction of the mean diagonal of J·Jᵀ.
  damping: 0.001
  # The size of an edit, as a multiple of its direction.
  alpha: 1.0
  # The candidate ranks of the subspace that the readout predicts.
  ranks: [8, 32, 128]
  # The number of final layers that an edit is fitted at, or "all".
  readout_layers: 4
  # The number of evenly spaced layers in the layer profile, or "all".
  profile_layers: 6
  # The number of discovery pairs that the layer profile uses.
  profile_discovery: 256
  # The number of evaluation pairs that the layer profile uses.
  profile_evaluation: 64
  # The number of series per Jacobian job. A change recomputes the directions, with the same values.
  chunk: 1024

# Accessibility and response over training steps: results/checkpoint_sweep.pdf.
checkpoint_sweep:
  # A model in which {step} stands for the training step, such as "train.py:build(step={step})",
  # "runs/checkpoint-{step}" or "owner/model@step{step}".
  source: null
  # The training steps to measure.
  steps: []

# Injection of trends and sinusoids into real series.
injection:
  # The RMS of the added component, in standard deviations of the context.
  strengths: [0.25, 0.5, 1.0]
  # The number of windows per data set that the probe is fitted on.
  train: 1024
  # The number of windows that select the probe's layer and penalty.
  validation: 256
  # The number of windows that are scored.
  test: 256
  # Whether intervals resample blocks of time across all channels. Use false only for independent channels.
  span_channels: true
  # With false, no probes are fitted, and figure 7 takes its gains from the audit, whose lengths fit each data set.
  # `dynaprobe audit` sets this from --probes.
  probes: true

# The backtest of `dynaprobe audit`. A null setting follows from each file's frequency and lengths.
audit:
  # The number of steps that a model receives. With null, a changed top-level `context` applies.
  context: null
  # The number of steps that a model forecasts. With null, a changed top-level `horizon` applies.
  horizon: null
  # The seasonal period in steps, for seasonal naive and for the scale of MASE.
  season: null
  # The number of forecast windows per series.
  window_count: null
  # The number of steps between consecutive windows.
  step: null
  # Score only windows from this time on, such as "2024-01-01", to exclude a model's training data.
  test_start: null
  # The number of jobs that share one model's series. With null, it is one for each 10 MB of the file.
  chunk_count: null
  # Models to report as left out, with the reason. `dynaprobe audit` sets this when a model's job fails.
  failed_models: {}

# The response to a synthetic covariate of events with a known effect on real series.
covariate_response:
  # The number of steps that a model forecasts. With null, it follows from the data, as in a backtest.
  horizon: null
  # The number of steps that a model receives. With null, it follows from the data, as in a backtest.
  context: null
  # The sizes of an event's effect, in standard deviations of the context.
  strengths: [0.25, 0.5, 1.0, 2.0]
  # The numbers of events in the context.
  event_counts: [1, 4, 16]
  # The duration of an event in steps. With null, it is a sixth of the horizon, or less if the events need that.
  event_length: null
  # The number of windows per data set on which the gain is measured.
  window_count: 16
  # The number of windows that the probe is fitted on, or 0 for no probe. A quarter as many validate and test it.
  probe_window_count: 256

# The target `mechanisms`. Its probes, erasers and autoencoders are fitted on the series of the section `probe`.
mechanisms:
  # The code of the parameter to study. Its law must be in `laws`.
  parameter: WC
  # Whether both series of a pair have the same state at the last context step.
  state_matched: true
  # The number of pairs that probes and erasures are scored on.
  pair_count: 256
  # The number of pairs of a patching map.
  patching_pair_count: 16
  # By model name, the fraction of both numbers of pairs that a slow model gets, such as {chronos-2: 0.125}.
  pair_fractions: {}
  # The number of random erasers per layer in each control.
  random_count: 3
  # A cell of the patching map: one token of a block's output, or one attention head.
  by: token
  # How the patching map is computed: exact, gradient for the approximation, or both.
  method: both
  # The site of the autoencoder. With null, it is the output of each model's middle block.
  site: null
  # The number of the autoencoder's features. With null, it is 4 times the site's width.
  feature_count: null
  # The maximum number of active features per token.
  k: 16
  # The number of the autoencoder's training steps, of 256 tokens each.
  step_count: 2000

# The non-stationarity study: results/shifts.pdf. See docs/guides/shifts.md.
shifts:
  # The number of steps in a window, from 32 to 2048.
  length: 128
  # The strengths of the shifts, from 0 (no shift) to 1.
  strengths: [1.0, 0.7, 0.5, 0.35, 0.25, 0.18, 0.12, 0.08]
  # The number of training windows per class and strength.
  train: 512
  # The number of validation windows per class and strength, which select the layer and the penalty.
  validation: 128
  # The number of test windows per class and strength.
  test: 512
  # The number of evenly spaced layers to probe, or all.
  layers: 4
  # The strengths of the experiment that draws ϕ per window. With null, they equal `strengths`.
  random_strengths: null
  # The window lengths of the length sweep, which always includes `length`.
  lengths: [64, 128, 256, 512]
  # The strengths of the length sweep and of the comparison with random weights.
  length_strengths: [0.25, 0.12]
  # The fraction of the train, validation and test sizes that those two experiments use.
  length_share: 1.0

# The concept–residual expansion study: results/expansion.pdf. See docs/guides/expansion.md.
expansion:
  # The frozen model. It must accept windows of `window` steps.
  encoder: chronos-bolt-tiny
  # Further frozen models, which only results/expansion/encoders.pdf uses.
  other_encoders: [chronos-bolt-small]
  # Whether to fine-tune `tuned_model`. Without it, the criterion that compares costs is not measured.
  fine_tune: true
  # The model that is fine-tuned as the baseline for cost and robustness.
  tuned_model: chronos-bolt-tiny
  # The number of fine-tuning steps, of 32 windows each.
  tuning_steps: 100
  # The number of seeds. Each redraws the training, validation and refit windows, and the random heads.
  seeds: 5
  # The number of steps in a window, from 16 to 64.
  window: 32
  # The number of windows per synthetic environment. The other tasks' sizes are proportional to it.
  windows: 2000
  # The number of evenly spaced layers, of which validation selects one.
  layers: 4
  # The transform of r in [f;c;r]: full, pca, whitened, supervised or random.
  residual: pca
  # The number of columns of a reduced residual.
  rank: 64
  # The ridge penalty per row of the regression from the concepts to the state.
  residual_penalty: 0.01
  # The training options to apply to every head. The figures show the first. Combine options in the order
  # block+refit+l1.
  recipes: [plain, block, refit, block+refit]
  # The Beijing stations of the air quality task. The last two are held out.
  stations: [Aotizhongxin, Changping, Dongsi, Huairou, Shunyi, Wanliu, Dingling, Tiantan]

# The concept forecasting study.
concepts:
  # Beijing stations, or names from `datasets`. "NAME without COLUMN" omits a covariate. The published grid is
  # [Aotizhongxin, Dingling, Tiantan, ETTh1, Aotizhongxin without PM10] with 3 seeds.
  stations: [Aotizhongxin]
  # The column to forecast, by table name. At the Beijing stations, the default is PM2.5.
  targets: {ETTh1: OT}
  # The number of trainings per station and setting, with consecutive seeds from `seed`.
  seeds: 1
  # The number of time steps that the forecaster receives.
  lookback: 96
  # The number of time steps that it forecasts.
  horizon: 96
  # The number of steps between windows. With null, it is the paper's 6 for public data, and as in `dynaprobe concepts
  # fit` for your files.
  stride: null
  # The split that is scored: test, or validation while you are changing a design.
  split: test
  # The architecture and its training: ours or paper.
  design: ours
  # The number of equally long sub-windows of the horizon. With null, it is the design's, or one per step for daily or
  # slower data.
  sub_windows: null
  # The penalty on the residual channel. With null, it is the design's.
  alpha: null
  # The number of epochs. With null, it is the design's, or up to 4 times as many for a short file of yours.
  epochs: null
  # A concept file. Without `file` and `server`, concepts come from the bundled file (Beijing) or from templates.
  file: null
  # An OpenAI-compatible address, such as http://localhost:8000/v1. Its key is read from DYNAPROBE_API_KEY.
  server: null
  # The model's name on that server.
  language_model: null
  # A description of the data, for the language model.
  about: ''
  # Whether the language model writes its own rules in one reply, as in the paper, which needs a large model. Otherwise
  # it chooses among valid rules, in small batches.
  free_form: false
  # The timeout of each request to the server, in seconds.
  timeout: 600.0
  # The maximum length of a reply in tokens, including any reasoning. With null, it is the server's.
  reply_tokens: null
  # Pretrained models with covariates that serve as baselines; [] for none.
  zero_shot: [chronos-2]
  # Those models forecast one in this many windows.
  zero_shot_every: 15
  # The concepts to sweep in results/concepts/explanation.pdf, besides the one with the largest effect. With null, it is
  # calm, if that concept exists.
  swept: null
  # The numbers of sub-window concepts in results/concepts/ablations.pdf, which uses the first station and seed.
  ablated_counts: [5, 10, 25, 50]
  # The residual penalties in that figure.
  ablated_alphas: [0.01, 0.1, 1.0]
  # The numbers of sub-windows in that figure. With null, those of 2, 4, 8, 16, 24, 32 and 48 that divide the horizon.
  ablated_sub_windows: null
