"""The frequency bands of the response spectrum. Each is the sinusoid law with a narrow range."""

from collections.abc import Sequence

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.builtin import sinusoid
from dynaprobe.laws.law import Law

RELATIVE_BANDWIDTH = 0.1
FIRST_OCTAVE_PERIODS = (4, 5, 6, 7)


def build_band_laws(periods: Sequence[float] | None, context: int) -> dict[float, Law]:
    """Return the law of each period, in increasing order.

    A band is centered on 1/period. Its width is a tenth of that, and at least one Fourier bin, 1/`context`.

    Args:
        periods: The periods in steps, or None for four per octave from 4 to `context`.
        context: The context length in steps.
    """
    if periods is None:
        candidates = (
            first << octave for octave in range(context.bit_length()) for first in FIRST_OCTAVE_PERIODS
        )
        periods = [period for period in candidates if period <= context]
    if max(periods) > context:
        raise DynaprobeError(
            f'"spectrum.periods" has the period {max(periods):g}, which exceeds the context of {context} steps. '
            'Remove it, or raise "context".'
        )
    laws: dict[float, Law] = {}
    for period in sorted(set(map(float, periods))):
        radius = max(RELATIVE_BANDWIDTH / period, 1 / context) / 2
        laws[period] = sinusoid.LAW.with_ranges({"SN": (1 / period - radius, 1 / period + radius)})
    return laws
