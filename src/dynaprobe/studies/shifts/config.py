"""The settings of the non-stationarity study, and the dataset sizes that follow from them."""

from math import ceil
from typing import Annotated, NotRequired, TypedDict

from pydantic import AfterValidator, Field

from dynaprobe.core.config import NULLABLE, WRAP_IN_LIST, ConfigSection, LayerCount
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.studies.common.config import CommonSettings

MIN_LENGTH, MAX_LENGTH = 32, 2048
# A dataset is held in memory, and this number of values takes 1 GB.
MAX_DATASET_VALUES = 1 << 27
# The persistence sweep has many more cells than a class has, so each gets this fraction of the split sizes.
PERSISTENCE_FRACTION = 1 / 8

Length = Annotated[int, Field(ge=MIN_LENGTH, le=MAX_LENGTH)]
Size = Annotated[int, Field(ge=16, le=16384)]
Strengths = Annotated[
    list[Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]],
    WRAP_IN_LIST,
    Field(min_length=1, max_length=16),
    AfterValidator(lambda strengths: sorted(set(strengths), reverse=True)),
]
Lengths = Annotated[
    list[Length], WRAP_IN_LIST, Field(max_length=8), AfterValidator(lambda lengths: sorted(set(lengths)))
]


class DatasetSpec(TypedDict):
    """The keyword arguments, except `seed`, of the function that generates an experiment's dataset."""

    length: int
    sizes: list[int]
    strengths: NotRequired[list[float]]
    complete: NotRequired[bool]


def count_shift_cells(spec: DatasetSpec) -> int:
    """Return an upper bound on the number of cells in a dataset of shifts."""
    return 2 + len(spec["strengths"]) * (6 if spec["complete"] else 3)


class ShiftsConfig(ConfigSection):
    """The non-stationarity study: results/shifts.pdf. See docs/guides/shifts.md."""

    length: Length = 128
    """The number of steps in a window, from 32 to 2048."""
    strengths: Strengths = [1.0, 0.7, 0.5, 0.35, 0.25, 0.18, 0.12, 0.08]
    """The strengths of the shifts, from 0 (no shift) to 1."""
    train: Size = 512
    """The number of training windows per class and strength."""
    validation: Size = 128
    """The number of validation windows per class and strength, which select the layer and the penalty."""
    test: Size = 512
    """The number of test windows per class and strength."""
    layers: LayerCount = 4
    """The number of evenly spaced layers to probe, or all."""
    random_strengths: Annotated[Strengths | None, NULLABLE] = None
    """The strengths of the experiment that draws ϕ per window. With null, they equal `strengths`."""
    lengths: Lengths = [64, 128, 256, 512]
    """The window lengths of the length sweep, which always includes `length`."""
    length_strengths: Strengths = [0.25, 0.12]
    """The strengths of the length sweep and of the comparison with random weights."""
    length_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The fraction of the train, validation and test sizes that those two experiments use."""

    @property
    def all_lengths(self) -> list[int]:
        """The lengths of the length sweep. The comparison with random weights needs `length` among them."""
        return sorted({self.length, *self.lengths})

    def get_dataset_spec(self, experiment: str) -> DatasetSpec:
        """Return the dataset sizes of `experiment`: "fixed", "random", "length-N", "persistence" or "real"."""
        name, _, steps = experiment.partition("-")
        fraction = {"length": self.length_share, "persistence": PERSISTENCE_FRACTION}.get(name, 1)
        sizes = [max(8, ceil(fraction * size)) for size in (self.train, self.validation, self.test)]
        length = int(steps or self.length)
        if name == "persistence":
            return {"length": length, "sizes": sizes}
        experiment_strengths = {"random": self.random_strengths, "length": self.length_strengths}.get(name)
        strengths, complete = experiment_strengths or self.strengths, name in ("fixed", "real")
        spec = DatasetSpec(length=length, sizes=sizes, strengths=strengths, complete=complete)
        window_count = sum(sizes) * count_shift_cells(spec)
        if window_count * length > MAX_DATASET_VALUES:
            raise DynaprobeError(
                f"The shifts study would draw {window_count:,} windows of {length:,} steps at once, and the "
                f'limit is {MAX_DATASET_VALUES:,} values. Lower "shifts.train", "shifts.test", the length or the '
                "number of strengths."
            )
        return spec


class ShiftsSettings(CommonSettings):
    """The common settings, and the section `shifts`."""

    shifts: ShiftsConfig = ShiftsConfig()
