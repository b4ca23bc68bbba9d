# A checkpoint sweep of a small network. Train it first: python examples/tiny_forecaster.py.
checkpoint_sweep:
  source: "examples/tiny_forecaster.py:load_checkpoint(step={step})"
  steps: [0, 10, 100, 1000, 5000]
# The network is not trained on LM.
laws: [SN, AR, TW, LM]
context: 128
horizon: 32
