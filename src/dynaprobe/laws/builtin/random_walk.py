"""s_t = s_{t−1} + d + w_t, from s_{−1} = 0"""

from dynaprobe.laws.lagged import LaggedLaw
from dynaprobe.laws.parameter import Parameter

LAW = LaggedLaw(
    code="RW",
    name="random walk with drift",
    parameters=[Parameter("RW", "drift", -0.2, 0.2)],
    drifts=True,
    burn_in=0,
    noisy_response=True,
)
