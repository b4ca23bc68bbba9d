"""Rolling-origin backtests, in stages: plan the windows, forecast them, and score the forecasts."""
