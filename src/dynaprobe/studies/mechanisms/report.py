"""The report section of the mechanisms study."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynaprobe.studies.common.formatting import Estimate, join_words
from dynaprobe.studies.common.report_elements import Finding, ReportSection
from dynaprobe.studies.mechanisms.tables import describe_skipped_models, list_results

if TYPE_CHECKING:
    from dynaprobe.report.sources import ResultStore

QUESTION = (
    "At which layers does a model represent a parameter, and does its forecast depend on that representation?"
)
FOOTNOTES = (
    "Brackets hold 95% intervals, which are not corrected for the number of layers.",
    "Erasure removes one linear direction. A model can still use a parameter that it encodes in another way.",
)


def build_section(result_store: ResultStore) -> ReportSection | None:
    source = result_store.select_table(*SUMMARIZERS)
    if source is None:
        return None
    lines_by_model: dict[str, list[str]] = {}
    for name, stored in result_store.sources.items():
        # A table of other settings may be about another parameter.
        if stored is source or not stored.differences:
            for result in list_results(stored.table):
                lines_by_model.setdefault(result.attrs["model"], []).append(SUMMARIZERS[name](result))
    findings = [Finding(model, lines) for model, lines in lines_by_model.items()]
    return ReportSection(source, QUESTION, findings, (*FOOTNOTES, *describe_skipped_models(source.table)))


def _summarize_probes(result: xr.Dataset) -> str:
    last = result.isel(layer=-1)
    probe_r, random_r, probe_gain, readout_gain, gain = (
        Estimate.from_dataset(last, name)
        for name in ("probe_r", "probe_r_random", "probe_gain", "readout_gain", "gain")
    )
    return (
        f"At the last layer, a probe of {result.attrs['parameter']} has a correlation of {probe_r}, against {random_r} "
        f"with random weights. It reads {probe_gain} of the parameter's change within {result.attrs['pairs']} pairs. "
        f"A linear forecast from that layer has a gain of {readout_gain}, and the model's own forecast has {gain}."
    )


def _summarize_erasure(result: xr.Dataset) -> str:
    parameter = result.attrs["parameter"]
    is_specific = (result["excess_loss_equal_rank_low"] > 0) & (result["excess_loss_equal_variance_low"] > 0)
    if not is_specific.any():
        return f"At no layer does erasing {parameter} remove clearly more of the response than both random erasures."
    strongest = result.isel(layer=int(np.nanargmax(result["response_loss"].where(is_specific).values)))
    return (
        f"Erasing {parameter} removes clearly more of the response than both random erasures at "
        f"{join_words(result['layer'].values[is_specific.values])}. Among these, the largest lost fraction is "
        f"{Estimate.from_dataset(strongest, 'response_loss')}, at {strongest['layer'].item()}."
    )


def _summarize_patching(result: xr.Dataset) -> str:
    if reason := result.attrs.get("reason"):
        return f"Patching is undefined: {reason}."
    by, is_exact = result.attrs["by"], "recovery" in result
    row = result["recovery" if is_exact else "approximate_recovery"].isel(layer=0)
    index = int(np.nanargmax(row.values))
    return (
        f"At {row['layer'].item()}, patching {by} {index} recovers the largest fraction of the forecast difference, "
        f"{float(row[index]):.2f}{'' if is_exact else ' by the gradient approximation'}."
    )


def _summarize_similarity(result: xr.Dataset) -> str:
    row = result["cka"].isel(layer=-1)
    if row.isnull().all():
        return "The similarity of the last layer is undefined, because it is constant."
    closest = row[int(np.nanargmax(row.values))]
    return (
        f"The last layer is most similar to {closest['other_layer'].item()} of {result.attrs['other_model']}, with a "
        f"CKA of {float(closest):.2f}."
    )


def _summarize_autoencoder(result: xr.Dataset) -> str:
    autoencoder_variance, pca_variance = result["explained_variance"].values
    return (
        f"A sparse autoencoder of {result.attrs['site']} explains {autoencoder_variance:.1%} of the held-out variance, "
        f"against {pca_variance:.1%} for PCA, and {float(result['dead_fraction']):.0%} of its features are dead."
    )


SUMMARIZERS: dict[str, Callable[[xr.Dataset], str]] = {
    "mechanisms/probes": _summarize_probes,
    "mechanisms/erasure": _summarize_erasure,
    "mechanisms/patching": _summarize_patching,
    "mechanisms/similarity": _summarize_similarity,
    "mechanisms/autoencoder": _summarize_autoencoder,
}
