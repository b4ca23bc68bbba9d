"""Profiles of the training windows, and the prompt that is written from them."""

import numpy as np
import xarray as xr
from sklearn.cluster import KMeans

from dynaprobe.core.store import build_dataset
from dynaprobe.stats.ridge import Standardizer
from dynaprobe.studies.concepts.rule_language import quote_channel
from dynaprobe.studies.concepts.summaries import SCOPES, STATISTICS, list_statistics

QUANTILES = (0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.85)
PROMPT_QUANTILES = [0.25, 0.5, 0.75, 0.85]
PROMPT_STATISTICS = ("mean", "max", "range", "shift", "monotonicity", "curvature")
SEASONS = ("Dec-Feb", "Mar-May", "Jun-Aug", "Sep-Nov")
CLUSTER_TRAIT_COUNT = 5
TASK_ATTRIBUTES = ("lookback", "horizon", "dated", "day_count", "unstable_level", "past_covariate_count")


def profile_windows(summaries: xr.Dataset, cluster_count: int = 20) -> xr.Dataset:
    """Cluster the standardized summaries with k-means, and compute each statistic's quantiles."""
    spans = np.stack([summaries[scope].values[:, 0] for scope in ("lookback", "global")], 1)
    pairs = np.stack([summaries[f"{scope}_corr"].values for scope in ("lookback", "global")], 1)
    flat = np.nan_to_num(np.hstack([spans.reshape(len(spans), -1), pairs.reshape(len(pairs), -1)]))
    z = Standardizer.fit(flat)(flat)
    assignments = KMeans(min(cluster_count, len(np.unique(z, axis=0))), n_init=1, random_state=0).fit_predict(
        z
    )
    groups = [assignments == cluster for cluster in np.unique(assignments)]
    centers = np.stack([z[group, : spans[0].size].mean(0).reshape(spans.shape[1:]) for group in groups])
    season = summaries["global_calendar"].sel(field="season").values[:, 0].astype(int)
    seasons = [np.bincount(season[group], minlength=4) / group.sum() for group in groups]
    quantiles = [np.quantile(summaries[scope].values, QUANTILES, axis=(0, 1)) for scope in SCOPES]
    variables = {
        "share": ("cluster", [group.mean() for group in groups], "share of the training windows"),
        "z": (("cluster", "span", "channel", "statistic"), centers, "cluster's mean, in standard deviations"),
        "seasons": (("cluster", "season"), seasons, "share of the cluster's windows"),
        "value": (("scope", "quantile", "channel", "statistic"), quantiles, "quantile over training windows"),
        "correlation": (
            ("channel", "other"),
            np.median(pairs[:, 0], 0),
            "median correlation in the look-back",
        ),
    }
    coords = {name: summaries[name] for name in ("channel", "other", "statistic")}
    return build_dataset(
        variables,
        coords | {"span": ["look-back", "horizon"], "scope": list(SCOPES), "quantile": list(QUANTILES)},
        {name: summaries.attrs[name] for name in TASK_ATTRIBUTES}
        | {"sub_windows": summaries.sizes["subwindow_part"]},
    )


def list_scope_channels(profiles: xr.Dataset, scope: str) -> list[str]:
    """Return the channels that a rule of `scope` may name."""
    channels = list(map(str, profiles["channel"].values))
    return (
        channels
        if scope == "lookback"
        else channels[1 : len(channels) - profiles.attrs["past_covariate_count"]]
    )


def describe_spans(profiles: xr.Dataset) -> dict[str, str]:
    """Return, by scope, the steps over which a rule is evaluated."""
    horizon = profiles.attrs["horizon"]
    return {
        "lookback": f"the {profiles.attrs['lookback']} steps before the forecast",
        "subwindow": f"each block of {horizon // profiles.attrs['sub_windows']} steps of the horizon",
        "global": f"all {horizon} steps of the horizon",
    }


def build_prompt(
    profiles: xr.Dataset, counts: dict[str, int], rates: tuple[float, float], description: str = ""
) -> str:
    """Return the free-form request for all concepts. `description` is the user's description of the data."""
    channels = list(map(str, profiles["channel"].values))
    target, spans = quote_channel(channels[0]), describe_spans(profiles)
    past_only = [
        quote_channel(name) for name in channels if name not in list_scope_channels(profiles, "global")
    ]
    instruction = f"Propose concepts from which a model will forecast {target}, and which a person can read."
    lines = [
        f"{instruction} {description}".strip(),
        f"The covariates are: {', '.join(map(quote_channel, channels[1:])) or 'none'}.",
        "",
        "A concept has a short snake_case name, a definition in one sentence, and a rule. Give, most useful first:",
        *(f'- {counts[scope]} under "{scope}", judged over {span}' for scope, span in spans.items()),
        f"Rules under subwindow and global must not name {', '.join(past_only)}. Each rule should hold for "
        f"{rates[0]:.0%} to {rates[1]:.0%} of windows. Cover levels, changes, shapes and relations, "
        "and do not repeat yourself.",
        "",
        "A rule is a condition built from numbers, + - * /, abs(), < <= > >= == !=, and, or, not, brackets, and:",
        *(
            f"- {name}({'A, B' if name == 'corr' else 'CHANNEL'}): {statistic.meaning}"
            + ("" if name in list_statistics("global") else " (lookback only)")
            for name, statistic in STATISTICS.items()
        ),
        *["- hour (0-23), weekday (0 is Monday), month (1-12), season (0 is Dec-Feb): at the span's start"]
        * int(profiles.attrs["dated"]),
        f"For example: mean({quote_channel(channels[-1])}) > 1.5 and slope({quote_channel(channels[-1])}) < 0",
        "",
        f"Training quantiles at {', '.join(f'{level:.0%}' for level in PROMPT_QUANTILES)}:",
        *_format_quantiles(profiles),
        "",
        f"Median correlation with {target} in a look-back: "
        + ", ".join(
            f"{quote_channel(c)} {r:.2f}"
            for c, r in zip(channels[1:], profiles["correlation"].values[0, 1:], strict=True)
        ),
        "",
        "Clusters of training windows, with their strongest traits in standard deviations:",
        *(_format_cluster(profiles.isel(cluster=index)) for index in np.argsort(-profiles["share"].values)),
        "",
        'Reply with JSON alone: {"lookback": [{"name": …, "definition": …, "rule": …}], "subwindow": […], '
        '"global": […]}',
    ]
    return "\n".join(lines)


def format_threshold(value: float, spread: float) -> str:
    """Format `value` to three significant digits of `spread`, so that 1013.2 does not become 1010."""
    digits = 2 - int(np.floor(np.log10(spread or abs(value) or 1)))
    return f"{round(value, digits) + 0.0:.15g}"


def _format_quantiles(profiles: xr.Dataset) -> list[str]:
    quantiles, lines = profiles["value"].sel(quantile=PROMPT_QUANTILES, statistic=list(PROMPT_STATISTICS)), []
    for scope in SCOPES:
        for channel in list_scope_channels(profiles, scope):
            rows = zip(PROMPT_STATISTICS, quantiles.sel(scope=scope, channel=channel).values.T, strict=True)
            fields = (
                f"{name} {' '.join(format_threshold(v, 10 * np.ptp(row)) for v in row)}" for name, row in rows
            )
            lines.append(f"{scope} {quote_channel(channel)}: {'; '.join(fields)}")
    return lines


def _format_cluster(cluster: xr.Dataset) -> str:
    z = cluster["z"].to_series()
    # One trait per channel and span, because the statistics of a channel are strongly correlated.
    strongest = z[z.abs().groupby(["span", "channel"]).idxmax()].sort_values(key=abs, ascending=False)[
        :CLUSTER_TRAIT_COUNT
    ]
    traits = (
        f"{span} {name}({quote_channel(channel)}) {value:+.1f}"
        for (span, channel, name), value in strongest.items()
    )
    seasons = cluster["seasons"].values
    season = f", {seasons.max():.0%} in {SEASONS[seasons.argmax()]}" if cluster.attrs["dated"] else ""
    return f"- {float(cluster['share']):.0%} of windows{season}: {', '.join(traits)}"
