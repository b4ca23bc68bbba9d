"""The public data sets. The Snakefile imports this module, so it uses the standard library alone."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Download:
    """A file to download. `file_name` is its path in `data_dir`. Without `sha256`, the caller checks its contents."""

    name: str
    file_name: str
    url: str
    sha256: str | None


@dataclass(frozen=True)
class PublicDataset(Download):
    split_rows: tuple[int, int, int]  # the rows of the file at which train, validation and test end
    credit: str
    missing: tuple[float, ...] = ()


_ETT = "https://raw.githubusercontent.com/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07"
_THUML = (
    "https://huggingface.co/datasets/thuml/Time-Series-Library/resolve/"
    "2b66e59ee19dac8f6f19fb5d4997f289fdfea357"
)

DATASETS: dict[str, PublicDataset] = {
    dataset.name: dataset
    for dataset in (
        PublicDataset(
            name="ETTh1",
            file_name="ETTh1.csv",
            url=f"{_ETT}/ETT-small/ETTh1.csv",
            sha256="f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066",
            split_rows=(8_640, 11_520, 14_400),
            credit="Zhou et al. 2021, CC BY-ND 4.0",
        ),
        PublicDataset(
            name="Electricity",
            file_name="electricity.csv",
            url=f"{_THUML}/electricity/electricity.csv",
            sha256="7e45845d54c5219bad0ae6bc1b5316cf8ff9cead5d33fa998a5a51c2e4a497ad",
            split_rows=(18_412, 21_044, 26_304),
            credit="Trindade 2015 (UCI 321), as prepared by Lai et al. 2018, CC BY 4.0",
        ),
        PublicDataset(
            name="Weather",
            file_name="weather.csv",
            url=f"{_THUML}/weather/weather.csv",
            sha256="34ee981d07313e51da2a50bb600072c8ae4a69cb4b0651f4cb93a069d7a2ba63",
            split_rows=(36_887, 42_157, 52_696),
            credit="Max Planck Institute for Biogeochemistry, as cut by Wu et al. 2021, CC BY 4.0",
            missing=(-9999.0,),
        ),
    )
}
