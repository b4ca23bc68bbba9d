"""An option without effect raises an error, and a default never does."""

import pytest

from dynaprobe import DynaprobeError, propose_concepts
from dynaprobe.core.names import NamedSource
from dynaprobe.studies.concepts.cases import list_ablations, resolve_cases
from dynaprobe.studies.concepts.config import ConceptsConfig
from dynaprobe.studies.concepts.explanation import build_case_study


def test_targets_are_of_known_tables():
    with pytest.raises(DynaprobeError, match='Did you mean "Aotizhongxin"'):
        resolve_cases(ConceptsConfig(targets={"Aotizhongxn": "O3"}), {})
    config = ConceptsConfig(stations=["Tiantan", "ETTh1", "shop"], targets={"ETTh1": "OT", "shop": "sales"})
    datasets = {"ETTh1": NamedSource("ETTh1", "ETTh1"), "shop": NamedSource("shop", "shop.csv")}
    assert [case.public for case in resolve_cases(config, datasets).values()] == [True, True, False]


def test_the_default_sub_windows_fit_the_horizon():
    assert [run[1] for run in list_ablations(ConceptsConfig(horizon=24)) if run[0] == "sub-windows"] == [
        2,
        4,
        8,
        24,
    ]
    with pytest.raises(DynaprobeError, match='ablated_sub_windows" holds 16'):
        list_ablations(ConceptsConfig(horizon=24, ablated_sub_windows=[16]))


def test_a_swept_concept_must_exist(shop_model, shop_windows):
    with pytest.raises(DynaprobeError, match='Did you mean "price_high"'):
        build_case_study(shop_model.forecaster, shop_windows[1], ["price_hihg"])
    assert build_case_study(shop_model.forecaster, shop_windows[1], None).sizes["swept"] == 1


@pytest.mark.parametrize(
    "option", [{"about": "A shop."}, {"timeout": 5}, {"reply_tokens": 99}, {"free_form": True}]
)
def test_a_servers_options_need_a_server(shop, option):
    with pytest.raises(DynaprobeError, match=f'"{next(iter(option))}" is for a language model'):
        propose_concepts(shop, "sales", **option)
