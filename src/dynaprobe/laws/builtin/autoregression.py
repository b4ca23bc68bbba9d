"""s_t = ϕ·s_{t−1} + w_t"""

from dynaprobe.laws.lagged import LaggedLaw
from dynaprobe.laws.parameter import Parameter

LAW = LaggedLaw(
    code="AR",
    name="autoregression",
    parameters=[Parameter("AR", "autoregressive coefficient", 0.3, 0.98, domain=(-1.0, 1.0))],
    noisy_response=True,
)
