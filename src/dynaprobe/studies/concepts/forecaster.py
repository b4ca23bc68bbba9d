"""A trained concept forecaster: its forecasts with and without interventions, and its file format."""

import json
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field
from typing import Any, Self, TypedDict

import torch

from dynaprobe.analysis.tensor_files import read_metadata, read_tensors, write_tensors
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import PathLike
from dynaprobe.models.devices import find_device
from dynaprobe.models.fitted_files import HORIZON_KEY, TRAINING_END_KEY
from dynaprobe.models.precision import enforce_float32
from dynaprobe.series.io.options import PanelArguments
from dynaprobe.studies.concepts.design import ConceptDesign
from dynaprobe.studies.concepts.labels import Labels, compute_labels, compute_margin_scales
from dynaprobe.studies.concepts.network import ConceptNetwork, NetworkSizes
from dynaprobe.studies.concepts.scaling import ChannelScaler, NetworkInputs
from dynaprobe.studies.concepts.summaries import SCOPES
from dynaprobe.studies.concepts.vocabulary import Vocabulary, parse_vocabulary
from dynaprobe.studies.concepts.windows import ConceptTask, ConceptWindows

FORMAT, FORMAT_VERSION = "dynaprobe concept forecaster", "1"
BATCH_SIZE = 128
REFERENCE_PREFIX, ERROR_QUANTILES_NAME = "reference.", "error_quantiles"


class TrainingRecord(TypedDict, total=False):
    """What a model file records about its training. Lists over concepts follow the order of the vocabulary."""

    seed: int
    validation_mae: list[float]  # by epoch
    cpu_seconds: float
    step: float  # the table's time step in seconds, or 0 if it has no dates
    usual_gaps: list[int]  # by covariate, the 90% quantile of the number of missing values in a horizon
    usual: list[float]  # by concept, the mean label
    lowest: list[float]  # by concept, the label's 1% quantile
    highest: list[float]  # by concept, the label's 99% quantile
    reading: PanelArguments
    scores: dict[str, float]  # by method, the MAE on `scored_split`
    scored_split: str
    dropped: dict[str, str]  # by concept, the reason why it is not used


@dataclass(frozen=True)
class EncodedWindows:
    """The encoders' output. An intervention changes `activations`, and decodes again."""

    activations: Labels
    residual: torch.Tensor
    hours: torch.Tensor
    start: torch.Tensor
    scale: torch.Tensor


@dataclass(frozen=True)
class ReferenceWindows:
    """A sample of the training windows, against which explanations measure effects. It holds no input values.

    Attributes:
        activations: The network's activations.
        holds: Whether each rule holds.
        hours: Shape (window, horizon). The hour of day.
    """

    activations: Labels
    holds: Labels
    hours: Array

    def to_tensors(self) -> dict[str, torch.Tensor]:
        arrays = {f"{REFERENCE_PREFIX}hours": self.hours}
        for scope in self.activations:
            arrays[f"{REFERENCE_PREFIX}activations.{scope}"] = self.activations[scope]
            arrays[f"{REFERENCE_PREFIX}holds.{scope}"] = self.holds[scope]
        return {name: torch.from_numpy(array).contiguous() for name, array in arrays.items()}

    @classmethod
    def pop_from(cls, tensors: dict[str, torch.Tensor], scopes: Collection[str]) -> Self | None:
        """Remove the result of `to_tensors` from `tensors` and restore it. Version 0.1 stored none."""
        if f"{REFERENCE_PREFIX}hours" not in tensors:
            return None
        activations, holds = (
            {scope: tensors.pop(f"{REFERENCE_PREFIX}{name}.{scope}").numpy() for scope in scopes}
            for name in ("activations", "holds")
        )
        return cls(activations, holds, tensors.pop(f"{REFERENCE_PREFIX}hours").numpy())


@dataclass(repr=False)
class ConceptForecaster:
    """A network with its task, concepts and scaler.

    Attributes:
        scales: The margin scales of graded labels.
        error_quantiles: The result of `fit_error_quantiles`. Version 0.1 stored none.
        training_end: The last time of the validation split, on the table's clock. Version 0.1 stored none.
    """

    task: ConceptTask
    future_known: bool
    design: ConceptDesign
    vocabulary: Vocabulary
    scaling: ChannelScaler
    scales: dict[str, list[float]] | None
    record: TrainingRecord = field(default_factory=lambda: TrainingRecord())
    reference: ReferenceWindows | None = None
    error_quantiles: Array | None = None
    training_end: str = ""

    def __post_init__(self) -> None:
        self.sub_windows = self.design.count_sub_windows(self.task.horizon)
        counts = {scope: count for scope in SCOPES if (count := len(self.vocabulary.select_scope(scope)))}
        lengths = (self.task.lookback, self.task.horizon, self.sub_windows)
        features = self.scaling.count_features(len(self.task.horizon_channels) * self.future_known)
        sizes = NetworkSizes(*lengths, features, counts, self.future_known)
        self.network = ConceptNetwork(sizes, self.design).eval()

    def __repr__(self) -> str:
        return f"ConceptForecaster({self.task.channels[0]!r}, {len(self.vocabulary.concepts)} concepts)"

    @classmethod
    def from_training_windows(
        cls, train: ConceptWindows, vocabulary: Vocabulary, future_known: bool, design: ConceptDesign
    ) -> ConceptForecaster:
        if not future_known:
            vocabulary = vocabulary.with_concepts(vocabulary.select_scope("lookback"))
        if not vocabulary.concepts:
            raise DynaprobeError(
                "No look-back concept passes the filter, and this setting uses no others. Add some."
            )
        sub_windows = design.count_sub_windows(train.task.horizon)
        scales = compute_margin_scales(vocabulary, train, sub_windows) if design.graded else None
        return cls(
            train.task, future_known, design, vocabulary, ChannelScaler.fit(train, design, vocabulary), scales
        )

    @property
    def device(self) -> torch.device:
        return self.network.embeddings.device

    def build_inputs(self, windows: ConceptWindows) -> NetworkInputs:
        return self.scaling.build_inputs(windows, self.future_known, self.device)

    def compute_labels(self, windows: ConceptWindows, graded: bool = True) -> Labels:
        """Evaluate the rules. With `graded`, the labels have the form on which the network was trained."""
        return compute_labels(self.vocabulary, windows, self.sub_windows, self.scales if graded else None)

    def encode(self, inputs: NetworkInputs) -> EncodedWindows:
        batches = self._map_batches(
            len(inputs.past), lambda rows: self.network.encode(inputs.select_rows(rows))
        )
        activations = {
            scope: torch.cat([logits[scope] for logits, _ in batches]).sigmoid().cpu().numpy()
            for scope in batches[0][0]
        }
        return EncodedWindows(
            activations,
            torch.cat([residual for _, residual in batches]),
            inputs.hours,
            inputs.start,
            inputs.scale,
        )

    def decode(
        self,
        encoded: EncodedWindows,
        activations: Labels | None = None,
        residual: bool = True,
        blocked: Collection[str] = (),
    ) -> Array:
        """Return the forecast in the target's units, with shape (window, horizon).

        Args:
            encoded: The result of `encode`.
            activations: Replacements for the activations of some scopes.
            residual: Whether the decoder receives the residual channel.
            blocked: The scopes whose bottleneck outputs zeros.
        """
        selected = encoded.activations | (activations or {})

        def decode_batch(rows: slice) -> torch.Tensor:
            batch = {
                scope: torch.tensor(values[rows], dtype=torch.float32, device=self.device)
                for scope, values in selected.items()
            }
            output = self.network.decode(
                batch, encoded.residual[rows] * residual, encoded.hours[rows], blocked
            )
            return self.scaling.compute_z_scores(output, encoded.start[rows], encoded.scale[rows])

        return self.scaling.from_z(
            torch.cat(self._map_batches(len(encoded.hours), decode_batch)).cpu().numpy()
        )

    def build_reference(self, windows: ConceptWindows) -> ReferenceWindows:
        encoded = self.encode(self.build_inputs(windows))
        holds = {scope: labels > 0 for scope, labels in self.compute_labels(windows, graded=False).items()}
        return ReferenceWindows(encoded.activations, holds, encoded.hours.cpu().numpy())

    def decode_variants(self, encoded: EncodedWindows) -> dict[str, Array]:
        """Return the forecast with and without the residual channel, under the names of those methods."""
        return {"concepts": self.decode(encoded), "concepts-only": self.decode(encoded, residual=False)}

    def _map_batches[T](self, window_count: int, function: Callable[[slice], T]) -> list[T]:
        with enforce_float32(self.device):
            return [
                function(slice(start, start + BATCH_SIZE)) for start in range(0, window_count, BATCH_SIZE)
            ]

    def build_metadata(self) -> dict[str, str]:
        """Return everything but the tensors, as safetensors metadata."""
        fields = {
            "task": asdict(self.task),
            "future": self.future_known,
            "design": self.design.model_dump(),
            "scaling": asdict(self.scaling),
            "scales": self.scales,
            "record": self.record,
        }
        metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "concepts": self.vocabulary.as_yaml()}
        metadata |= {TRAINING_END_KEY: self.training_end, HORIZON_KEY: str(self.task.horizon)}
        return metadata | {name: json.dumps(value) for name, value in fields.items()}

    def save(self, path: PathLike) -> None:
        tensors = self.network.state_dict() | (self.reference.to_tensors() if self.reference else {})
        if self.error_quantiles is not None:
            tensors[ERROR_QUANTILES_NAME] = torch.from_numpy(self.error_quantiles).contiguous()
        write_tensors(tensors, self.build_metadata(), path)

    @classmethod
    def load(cls, path: PathLike, device: str = "auto") -> ConceptForecaster:
        tensors, metadata = read_tensors(path)
        if metadata.get("format") != FORMAT:
            raise DynaprobeError(
                f"{path} is not a concept forecaster. Make one with `dynaprobe concepts fit`."
            )
        if (version := metadata.get("format_version")) != FORMAT_VERSION:
            raise DynaprobeError(
                f"{path} has format_version {version}; this release reads {FORMAT_VERSION}. Upgrade dynaprobe."
            )
        try:
            future_known, scales, record = (
                json.loads(metadata[name]) for name in ("future", "scales", "record")
            )
            task, scaling = (
                _convert_lists_to_tuples(json.loads(metadata[name])) for name in ("task", "scaling")
            )
            # The meta device allocates no memory for sizes that the stored tensors do not match.
            with torch.device("meta"):
                model = cls(
                    task=ConceptTask(**task),
                    design=ConceptDesign.model_validate_json(metadata["design"]),
                    vocabulary=parse_vocabulary(metadata["concepts"], task["channels"], "its concepts"),
                    scaling=ChannelScaler(**scaling),
                    future_known=future_known,
                    scales=scales,
                    record=record,
                    training_end=metadata.get(TRAINING_END_KEY, ""),
                )
            model.reference = ReferenceWindows.pop_from(tensors, model.network.sizes.concepts)
            if ERROR_QUANTILES_NAME in tensors:
                model.error_quantiles = tensors.pop(ERROR_QUANTILES_NAME).numpy()
            model.network.load_state_dict(tensors, assign=True)
        except (KeyError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise DynaprobeError(
                f"{path} is damaged ({type(error).__name__}). Fit the model again."
            ) from error
        model.network.to(find_device(device), torch.float32)
        return model


def is_model_file(path: PathLike) -> bool:
    """Return whether `path` is a concept model, of any format version."""
    return read_metadata(path).get("format") == FORMAT


def _convert_lists_to_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
