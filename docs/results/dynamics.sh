#!/usr/bin/env bash
# Rebuilds the tables and figures of dynamics.md in build/dynamics/published. Run it from the repository's root:
#     bash docs/results/dynamics.sh DATA_DIRECTORY
# It also computes the cells that the published tables mark as not run.
set -euo pipefail
data_directory=$(realpath "$1")
data=("data_dir=$data_directory" "datasets=[ETTh1, $data_directory/electricity-6-clients.csv, Weather]")
small=ttm-r2,chronos-bolt-tiny,chronos-bolt-small
large=chronos-2,timesfm-2.5
reduced=flowstate,patchtst-fm
joint='laws=[SS, TW, FD]'

# build_tables OUTPUT RUN "TABLE ..." [OPTION ...]: builds the tables in the directory RUN, and copies them to tables/OUTPUT.
build_tables() {
    local output=build/dynamics/tables/$1 directory=build/dynamics/$2 table targets=()
    for table in $3; do targets+=("results/$table.nc"); done
    ./run snakemake --cores "${CORES:-8}" --directory "$directory" "${targets[@]}" "${@:4}"
    mkdir -p "$output"
    for table in "${targets[@]}"; do cp "$directory/$table" "$output"; done
}

build_tables default default "spectrum $(echo appendix/{geometry_controls,induced,injection,sensitivity,steering})" \
    --config "${data[@]}"
build_tables seed0 default "figure6 appendix/depth" --config "$joint"
build_tables small default "figure3 figure4 figure5 figure6 findings appendix/side_effects" --config "models=[$small]"
build_tables five default "figure1 figure2 figure7 appendix/layers appendix/confusions appendix/steps" \
    --config "models=[$small,$large]" "${data[@]}"

sizes=(--configfile "$PWD/config/large-models.yaml")
build_tables large default "figure3 figure6 findings" "${sizes[@]}"
build_tables large default figure5 "${sizes[@]}" --config "$joint"

sizes=(--configfile "$PWD/config/reduced-sizes.yaml")
build_tables reduced reduced "figure1 figure2 figure3 figure6 figure7 findings" "${sizes[@]}" \
    --config "models=[$reduced]" "${data[@]}"
build_tables reduced reduced figure5 "${sizes[@]}" --config "models=[$reduced]" "$joint"
build_tables reduced reduced figure4 "${sizes[@]}" --config "models=[$large,$reduced]" "$joint"
build_tables reduced reduced spectrum "${sizes[@]}" --config "models=[chronos-bolt-small,$large,$reduced]"
build_tables comparison reduced figure6 "${sizes[@]}"

for seed in 1 2; do
    build_tables "seed$seed" "seed$seed" figure6 --config "seed=$seed" "laws=[TW]"
done

./run python - <<'PYTHON'
from pathlib import Path

from dynaprobe import plot_result
from dynaprobe.core.store import open_result, write_result
from dynaprobe.figures import draw_figure
from dynaprobe.studies.dynamics.tables.findings import format_findings_csv
from dynaprobe.tables import combine_models, compare_seeds

tables, output = Path("build/dynamics/tables"), Path("build/dynamics/published")
for name in ["findings", "spectrum", *(f"figure{number}" for number in range(1, 8))]:
    paths = [tables / run / f"{name}.nc" for run in ("default", "five", "small", "large", "reduced")]
    write_result(table := combine_models(*filter(Path.exists, paths)), output / f"{name}.nc")
    if name == "findings":
        (output / "findings.csv").write_text(format_findings_csv(table), encoding="utf-8", newline="")
    else:
        draw_figure(name, table, output / f"{name}.png")

appendix = {
    path.stem: (f"appendix/{path.stem}", path)
    for path in tables.glob("*/*.nc")
    if not (output / path.name).exists()
}
for name, (figure, path) in (appendix | {"reduced_sizes": ("figure6", tables / "comparison/figure6.nc")}).items():
    write_result(open_result(path), output / f"appendix/{name}.nc")
    draw_figure(figure, path, output / f"appendix/{name}.png")

seeds = compare_seeds(*(tables / f"seed{seed}/figure6.nc" for seed in range(3)))
write_result(seeds, output / "appendix/seeds.nc")
plot_result(seeds, output / "appendix/seeds.png")
PYTHON
