"""The table of accessibility and response by the period of a sinusoid."""

from typing import TYPE_CHECKING

import xarray as xr

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


MEASURES = {
    "accessibility": "accessibility of the frequency, r / r*",
    "response": "normalized response to the frequency",
    "state_matched_response": "response to the frequency in pairs with the same last state",
    "state_matched_error": "relative error of the forecast change in pairs with the same last state",
}


def build_spectrum_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        *(
            results.collect_measure(name, "spectra", name, long_name, ("model", "period"))
            for name, long_name in MEASURES.items()
        ),
        results.collect_measure(
            "state_only", "spectra", "state_only", "state-only forecaster's response", ("period",)
        ),
    )
