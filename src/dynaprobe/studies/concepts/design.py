"""The architecture and the training hyperparameters of a concept forecaster."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from dynaprobe.core.config import ConfigSection, PositiveFloat
from dynaprobe.core.errors import DynaprobeError

if TYPE_CHECKING:
    from dynaprobe.studies.concepts.windows import ConceptWindows

Size = Annotated[int, Field(ge=1, le=1024)]
Depth = Annotated[int, Field(ge=1, le=8)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
REFERENCE_WINDOW_COUNT, MAX_SCHEDULE_FACTOR = 2048, 4


class ConceptDesign(ConfigSection):
    """The hyperparameters. The defaults are the paper's, and the field names are stored in model files."""

    sub_windows: Size | None = None
    sub_window_steps: Size = 4  # the maximum length, used if `sub_windows` is None
    # Inputs and target
    compress: bool = False  # apply asinh to skewed channels, and add a mask of the imputed values
    anchored: bool = False  # forecast a drifting target as a change from its recent level
    # Encoders
    joint: bool = False  # embed all channels together, and add the last token to the pooled look-back
    width: Size = 32
    kernel: Size = 51
    encoder_blocks: Depth = 4
    encoding: Size = 128
    encoder_dropout: Fraction = 0.0
    # Bottlenecks
    graded: bool = False  # labels are continuous degrees instead of 0 or 1
    log_odds: bool = False  # embeddings mix by an activation's log-odds, which does not saturate
    own_heads: bool = True  # a separate concept predictor for each sub-window
    embedding_scale: PositiveFloat = 1.0  # the standard deviation at initialization
    residual: bool = True
    # Decoder
    decoder_blocks: Depth = 3
    decoder_width: Size = 512
    dropout: Fraction = 0.5  # before a block's last layer
    # Before its second ReLU. At 0.5 the network learns to use the noise, and is biased once that is switched off.
    inner_dropout: Fraction = 0.0
    fading: bool = False  # the concepts also weight curves that decay exponentially along the horizon
    # Loss
    alpha: Weight = 0.01
    concept_weight: Weight = 1.0
    near_weight: Weight = 0.0  # the additional loss weight of the first steps
    residual_dropout: Fraction = 0.0  # the fraction of windows whose residual channel is zeroed
    teacher: Fraction = 0.0  # the fraction of windows whose decoder receives labels instead of activations
    # Optimiser
    schedule: Literal["constant", "one-cycle"] = "constant"  # with Adam and AdamW respectively
    epochs: Size = 60
    patience: Size = 10  # epochs without improvement before early stopping
    batch: Size = 16
    learning_rate: PositiveFloat = 3e-4
    weight_decay: Weight = 1e-4
    clip: PositiveFloat | None = None  # the maximum gradient norm

    def with_changes(self, **changes: object) -> ConceptDesign:
        """Return a copy with the `changes` that are not None."""
        overrides = {name: value for name, value in changes.items() if value is not None}
        return ConceptDesign.parse(self.model_dump() | overrides)

    def scale_epochs(self, window_count: int) -> ConceptDesign:
        """Return a copy with more epochs for a short table, to approach the update count of 2,048 windows."""
        return self.with_changes(
            epochs=round(
                self.epochs * min(max(REFERENCE_WINDOW_COUNT / window_count, 1), MAX_SCHEDULE_FACTOR)
            )
        )

    def adapt_to_windows(self, windows: ConceptWindows) -> ConceptDesign:
        """Return the design for `windows`. For daily or slower data, each step is a sub-window by default.

        A calendar rule reads a sub-window's first step, so a longer one would merge the effects of several weekdays.
        """
        return self.with_changes(sub_window_steps=1) if windows.is_daily_or_slower else self

    def count_sub_windows(self, horizon: int) -> int:
        """Return the number of sub-windows, which must divide `horizon`."""
        divisors = [count for count in range(1, horizon + 1) if horizon % count == 0]
        if self.sub_windows is None:
            return next(count for count in divisors if horizon // count <= self.sub_window_steps)
        if self.sub_windows not in divisors:
            choices = ", ".join(map(str, divisors))
            raise DynaprobeError(
                f'{self.sub_windows} "sub_windows" do not divide {horizon} steps. Choose from: {choices}.'
            )
        return self.sub_windows


PAPER = ConceptDesign()
# Selected on Aotizhongxin's validation split only.
FUTURE = ConceptDesign(
    sub_window_steps=2,
    compress=True,
    anchored=True,
    joint=True,
    width=96,
    kernel=5,
    encoder_blocks=1,
    encoding=96,
    encoder_dropout=0.2,
    graded=True,
    log_odds=True,
    own_heads=False,
    embedding_scale=0.15,
    decoder_blocks=1,
    decoder_width=128,
    dropout=0.0,
    concept_weight=3,
    residual_dropout=0.5,
    teacher=0.2,
    schedule="one-cycle",
    epochs=5,
    batch=32,
    learning_rate=4e-3,
    weight_decay=0.4,
    clip=1,
)
# Without future covariates, only the first steps are predictable, so this design is regularized more strongly.
LOOKBACK = FUTURE.with_changes(
    sub_window_steps=4,
    encoder_dropout=0,
    embedding_scale=0.5,
    decoder_width=64,
    dropout=0.3,
    inner_dropout=0.3,
    fading=True,
    alpha=1,
    concept_weight=10,
    near_weight=10,
    teacher=0.5,
    epochs=4,
    learning_rate=2e-3,
    weight_decay=2,
)
# By anchor, the level that is added to the network's output.
ANCHOR_DESCRIPTIONS = {
    "mean": "the look-back's mean",
    "last": "the look-back's last value",
    "blend": "a weighted average of the look-back's mean and last value",
}
DESIGNS = {"ours": {"future": FUTURE, "lookback": LOOKBACK}, "paper": {"future": PAPER, "lookback": PAPER}}
