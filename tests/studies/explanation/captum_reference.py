"""Prints Captum's attributions of upstream Chronos-2 as JSON. It imports no attribution code of dynaprobe.

Usage: python captum_reference.py CHECKPOINT_DIRECTORY < inputs.json
"""

import json
import sys
from functools import cache

import numpy as np
import torch
from captum.attr import IntegratedGradients, ShapleyValues
from chronos import Chronos2Pipeline

pipeline = Chronos2Pipeline.from_pretrained(sys.argv[1])
history, promo, footfall = (np.array(values) for values in json.load(sys.stdin))
context, horizon = len(history), len(promo) - len(history)


@cache
def forecast_coalition(has_first_half, has_second_half, has_promo, has_footfall):
    if not (has_first_half or has_second_half):
        return torch.full((horizon,), history.mean())
    past = {"promo": promo[:context]} if has_promo else {}
    item = {
        "target": np.where(np.repeat([has_first_half, has_second_half], context // 2), history, np.nan),
        "past_covariates": past | ({"footfall": footfall} if has_footfall else {}),
        "future_covariates": {"promo": promo[context:]} if has_promo else {},
    }
    return pipeline.predict_quantiles([item], horizon, [0.5])[0][0].flatten()


def forecast_masks(masks):
    return torch.stack([forecast_coalition(*mask) for mask in masks.bool().tolist()])


def forecast_mean(histories):
    return pipeline.model(histories).quantile_preds[:, pipeline.quantiles.index(0.5), :horizon].mean(1)


# Captum gets a 0/1 mask as its input, because a NaN baseline silently gives zeros.
shapley = [
    ShapleyValues(forecast_masks).attribute(torch.ones(1, 4), target=step)[0] for step in range(horizon)
]
gradients = IntegratedGradients(forecast_mean).attribute(
    torch.tensor(history[None], dtype=torch.float32), history.mean().item(), n_steps=4
)
print(json.dumps([torch.stack(shapley).T.tolist(), gradients[0].tolist()]))
