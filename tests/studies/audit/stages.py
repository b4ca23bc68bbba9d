"""Runs the audit's stages in one process, on data and models whose scores are known."""

import numpy as np
import pandas as pd
import xarray as xr

from dynaprobe import BlackBox, load_model, read_panel, run_backtest
from dynaprobe.analysis.backtest.planning import plan_backtest
from dynaprobe.core.errors import NotApplicable
from dynaprobe.studies.audit.injection import build_audit_pairs, measure_audit_injection
from dynaprobe.studies.audit.summary import summarize_dataset
from dynaprobe.studies.common.thresholds import Thresholds

WEEK = np.array([10.0, 12, 14, 16, 30, 40, 8])


def build_sales(names="abcdef", length=210):
    """A fixed week, plus 5 on promotion days, plus standard normal noise."""
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=length)
    promo = rng.integers(2, size=(len(names), length))
    units = np.resize(WEEK, length) + 5 * promo + rng.normal(size=promo.shape)
    columns = {"store": np.repeat(list(names), length), "day": np.tile(days, len(names))}
    return pd.DataFrame(columns | {"units": units.ravel(), "promo": promo.ravel()})


def average_weeks(x, horizon):
    """The mean of the last 7 steps' weekdays over all complete weeks."""
    return np.resize(x[len(x) % 7 :].reshape(-1, 7).mean(axis=0), horizon)


def regress_on_promo(x, horizon, known_covariates):
    effect = 5 * known_covariates[0] if known_covariates is not None else np.zeros(len(x) + horizon)
    return average_weeks(x - effect[: len(x)], horizon) + effect[len(x) :]


WEEKLY_MEAN = BlackBox(average_weeks)
PROMO_READER = BlackBox(regress_on_promo, known_covariates=True)
ZERO = BlackBox(lambda x, horizon: np.zeros((len(x), horizon)), batched=True)


def run_audit_stages(models, data, *, roles=None, licences=None, failed_models=None, **settings):
    panel = read_panel(data, **roles or {})
    plan = plan_backtest(panel, **settings)
    scores = run_backtest(models, panel, covariate_importance=True, context_sweep=True, draws=100, **settings)
    all_models = {"seasonal-naive": load_model("seasonal-naive", season=plan.attrs["season"])} | models
    try:
        pairs = build_audit_pairs(panel, plan, test=24, strengths=[1.0], seed=0)
        injections = {
            name: measure_audit_injection(all_models[name], pairs, draws=50, seed=0, span_channels=False)
            for name in scores["model"].values
        }
    except NotApplicable as reason:
        pairs = xr.Dataset(attrs={"not_applicable": str(reason)})
        injections = dict.fromkeys(all_models, pairs)
    model_info = {
        name: {
            "checkpoint": name,
            "licence": (licences or {}).get(name, ""),
            "is_baseline": name == "seasonal-naive",
            "is_automatic": name not in models,
            "is_local": False,
        }
        for name in all_models
    }
    options = {"failed_models": failed_models or {}, "is_public": False, "thresholds": Thresholds()}
    return summarize_dataset(panel, scores, pairs, injections, model_info=model_info, **options), model_info
