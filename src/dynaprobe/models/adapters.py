"""One function per family that imports its adapter, so that loading a model imports only its own libraries."""

import warnings
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from dynaprobe.models.checkpoints import Checkpoint
    from dynaprobe.models.network import Network


class Adapter(Protocol):
    """A module in families/."""

    def load_network(self, checkpoint: "Checkpoint") -> "Network": ...


def import_ttm() -> Adapter:
    import dynaprobe.models.families.ttm as adapter

    return adapter


def import_bolt() -> Adapter:
    import dynaprobe.models.families.bolt as adapter

    return adapter


def import_chronos2() -> Adapter:
    import dynaprobe.models.families.chronos2 as adapter

    return adapter


def import_chronos3() -> Adapter:
    import dynaprobe.models.families.chronos3 as adapter

    return adapter


def import_timesfm() -> Adapter:
    import dynaprobe.models.families.timesfm as adapter

    return adapter


def import_timesfm3() -> Adapter:
    import dynaprobe.models.families.timesfm3 as adapter

    return adapter


def import_flowstate() -> Adapter:
    import dynaprobe.models.families.flowstate as adapter

    return adapter


def import_patchtst() -> Adapter:
    import dynaprobe.models.families.patchtst as adapter

    return adapter


def import_moirai() -> Adapter:
    with warnings.catch_warnings():
        # gluonts recommends a faster JSON library, which forecasting does not use.
        warnings.filterwarnings("ignore", "Using `json`-module")
        import dynaprobe.models.families.moirai as adapter

    return adapter


def import_timer() -> Adapter:
    import dynaprobe.models.families.timer as adapter

    return adapter


def import_moment() -> Adapter:
    import dynaprobe.models.families.moment as adapter

    return adapter


def import_totem() -> Adapter:
    import dynaprobe.models.families.totem as adapter

    return adapter
