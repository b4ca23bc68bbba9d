"""The inputs and outputs that a model supports in `predict_quantiles`. Imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Capabilities:
    """What a model supports natively.

    Attributes:
        quantiles: It forecasts any quantile level. A point model answers the level 0.5 only.
        past_covariates: It reads covariates that end with the context.
        known_covariates: It reads covariates that continue through the horizon.
        multivariate: It forecasts several target variates jointly. Otherwise each one is forecast alone.
        missing_values: It accepts NaN in its inputs. Otherwise gaps are interpolated linearly.
        target_encoding: Categorical covariates are target-encoded, as Chronos does, instead of numbered.
        channel_counts: The numbers of target variates, past covariates and known covariates that it requires. It is
            None except for a TTM that mixes channels.
    """

    quantiles: bool = False
    past_covariates: bool = False
    known_covariates: bool = False
    multivariate: bool = False
    missing_values: bool = False
    target_encoding: bool = False
    channel_counts: tuple[int, int, int] | None = None

    def list_unsupported_inputs(
        self, *, past_covariates: bool = False, known_covariates: bool = False
    ) -> list[str]:
        """Return the names of the inputs that are set to True here and that the model cannot read."""
        inputs = {
            "past_covariates": past_covariates and not self.past_covariates,
            "known_covariates": known_covariates and not self.known_covariates,
        }
        return [name for name, is_unsupported in inputs.items() if is_unsupported]

    def __repr__(self) -> str:
        return f"Capabilities({', '.join(f'{name}={value}' for name, value in vars(self).items() if value)})"
