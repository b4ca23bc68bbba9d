"""Compare sources of concepts by the test MAE of the forecaster at Aotizhongxin, as the workflow trains it.

    python benchmarks/concept_sources.py DATA_DIR bundled templates proposed.yaml --seeds 3

A source is "bundled", "templates" or a concept file. DATA_DIR holds the Beijing data.
"""

import argparse

import numpy as np

from dynaprobe.series.beijing import find_station_file, load_station
from dynaprobe.studies.concepts.case_windows import load_case_windows
from dynaprobe.studies.concepts.design import DESIGNS
from dynaprobe.studies.concepts.labels import DEFAULT_CONCEPT_COUNTS, filter_concepts, select_accepted
from dynaprobe.studies.concepts.metrics import compute_mae
from dynaprobe.studies.concepts.sources import BEIJING_CONCEPT_FILE
from dynaprobe.studies.concepts.training import train_forecaster
from dynaprobe.studies.concepts.user_proposal import propose_and_filter
from dynaprobe.studies.concepts.vocabulary import read_vocabulary

WINDOWS = {"target": "PM2.5", "without": [], "lookback": 96, "horizon": 96, "stride": None, "public": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("sources", nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    series = load_station(find_station_file("Aotizhongxin", arguments.data_dir))
    train, validation, test = load_case_windows(series, ["train", "validation", "test"], **WINDOWS)
    sub_windows = DESIGNS["ours"]["future"].count_sub_windows(train.task.horizon)
    print("seed", "source", "setting", "concept_count", "mae", "concepts_only_mae", sep=",")
    vocabularies = {}
    for source in arguments.sources:
        if source == "templates":
            vocabularies[source] = propose_and_filter(train, sub_windows)
        else:
            proposed = read_vocabulary(
                BEIJING_CONCEPT_FILE if source == "bundled" else source, train.task.channels
            )
            decisions = filter_concepts(proposed, train, sub_windows, DEFAULT_CONCEPT_COUNTS)
            vocabularies[source] = select_accepted(proposed, decisions)
    for seed in range(arguments.seeds):
        for source, vocabulary in vocabularies.items():
            for setting, design in DESIGNS["ours"].items():
                model = train_forecaster(
                    train, validation, vocabulary, setting == "future", design, seed=seed
                )
                forecasts = model.decode_variants(model.encode(model.build_inputs(test)))
                errors = np.round([compute_mae(forecast, test.target) for forecast in forecasts.values()], 3)
                print(seed, source, setting, len(model.vocabulary.concepts), *errors, sep=",", flush=True)


if __name__ == "__main__":
    main()
