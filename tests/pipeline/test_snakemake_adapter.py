from types import SimpleNamespace

import pytest

from dynaprobe import DynaprobeError
from dynaprobe.pipeline.snakemake_adapter import SnakemakeAdapter


def test_a_missing_patched_attribute_is_named():
    with pytest.raises(DynaprobeError, match=r"Snakemake 9\.\S+ has no workflow\._build_dag"):
        SnakemakeAdapter(SimpleNamespace(basedir="."))
