"""Resolves the model, the series and the settings that the study's Python calls share."""

from collections.abc import Mapping

import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.analysis.law_pairs import LawPairs
from dynaprobe.analysis.representations.targets import build_labeled_dataset
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.banks import probe_bank
from dynaprobe.laws.law import Law
from dynaprobe.models.inputs import validate_step_count
from dynaprobe.studies.common.api import ModelSource
from dynaprobe.studies.common.law_calls import LawCallSettings, LawOrSeries
from dynaprobe.studies.common.law_config import LawSettings


class SiteCall(LawCallSettings[LawSettings]):
    """A call on the sites of `model`."""

    def __init__(
        self,
        model: ModelSource,
        series: LawOrSeries,
        settings: Mapping[str, object],
        accepted: frozenset[str],
    ) -> None:
        super().__init__(LawSettings, series, settings, accepted)
        self.model = self.resolve_model(model).require_layers()

    def build_dataset(
        self,
        values: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        start: ArrayLike | None = None,
        group: ArrayLike | None = None,
        split_weights: Mapping[str, int] | None = None,
    ) -> xr.Dataset:
        """Return the labeled series. `split_weights` divides the user's series, by default as the setting `probe`."""
        if self.law:
            if any(argument is not None for argument in (values, labels, start, group)):
                raise DynaprobeError(
                    "`values`, `labels`, `start` and `group` describe your own series. Omit them with a law."
                )
            sampling = self.read_arguments("seed", "context", "horizon")
            return probe_bank(
                self.read_law(self.model), self.read_arguments("probe"), **sampling, include_future=True
            )
        if (values is None) == (labels is None):
            raise DynaprobeError("With your own series, give either `values` or `labels`.")
        assert not isinstance(self.series, Law)
        split_weights = split_weights or self.read_arguments("probe")
        return build_labeled_dataset(self.series, values, labels, split_weights, start=start, group=group)

    def generate_pairs(self, parameter: str | None, pair_count: int, state_matched: bool) -> LawPairs:
        """Return the law's pairs that differ in `parameter`."""
        if self.law is None:
            raise DynaprobeError(
                "This call needs a law. For your own series, use fit_probe, or call measure_response inside "
                "model.intervene(fit_eraser(...))."
            )
        return LawPairs.generate(
            self.read_law(self.model.require_forecast()),
            parameter,
            pair_count=validate_step_count(pair_count, "pair_count"),
            state_matched=state_matched,
            **self.read_arguments("seed", "context", "horizon"),
        )

    def describe_result(self, result: xr.Dataset, dataset: xr.Dataset) -> xr.Dataset:
        """Attach the provenance, and the law's name or the notes on how the user's series were split."""
        return self.attach_provenance(result.assign_attrs(dataset.attrs), self.model)
