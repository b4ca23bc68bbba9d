"""The windows of a case of the workflow."""

from collections.abc import Sequence

import xarray as xr

from dynaprobe.series.io.options import ReadingArguments
from dynaprobe.studies.concepts.columns import stack_channels
from dynaprobe.studies.concepts.user_tables import build_regular_panel, split_history
from dynaprobe.studies.concepts.windows import ConceptTask, ConceptWindows, select_channels, split_windows

PAPER_STRIDE = 6


def load_case_windows(
    series: xr.DataArray,
    splits: Sequence[str],
    *,
    target: str,
    without: Sequence[str],
    lookback: int,
    horizon: int,
    stride: int | None,
    public: bool = False,
    reading: ReadingArguments | None = None,
) -> list[ConceptWindows]:
    """Return the windows of each of `splits`. All channels but `target` and those in `without` are covariates.

    A `public` table has fixed splits and the paper's stride. A user's table is put on its time grid with the
    options `reading`, and split, as in `fit_concept_model`.
    """
    select_channels(series, without)  # Raises an error for an unknown name.
    series = (
        series
        if public
        else split_history(stack_channels(build_regular_panel(series, **reading or {})), target)
    )
    covariates = [name for name in map(str, series["channel"].values) if name not in (target, *without)]
    task = ConceptTask.from_series(series, target, covariates, lookback, horizon)
    stride = stride or (PAPER_STRIDE if public else None)
    return [split_windows(series, task, split, stride) for split in splits]
