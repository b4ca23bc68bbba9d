"""s_t = Φ·s_{t−24} + w_t"""

from dynaprobe.laws.lagged import LaggedLaw
from dynaprobe.laws.parameter import Parameter

PERIOD = 24

LAW = LaggedLaw(
    code="SA",
    name="seasonal autoregression",
    parameters=[Parameter("SA", "seasonal coefficient", 0.3, 0.95, domain=(-1.0, 1.0))],
    lag=PERIOD,
    season=PERIOD,
)
