"""The models, laws and data sets that the settings name, validated before any work starts. Imports no torch."""

import os
from collections.abc import Callable, Collection
from pathlib import Path

from dynaprobe.core.config import ConfigSection
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.names import NamedSource
from dynaprobe.core.user_code import parse_user_file, split_user_source
from dynaprobe.laws.catalogue import NAMED_LAWS, check_range_codes, find_law
from dynaprobe.laws.law import Law
from dynaprobe.models.catalogue import BASELINES, MODELS
from dynaprobe.models.checkpoints import is_trained_by_workflow
from dynaprobe.models.fitted_files import is_fitted_model_file
from dynaprobe.pipeline.config import Settings
from dynaprobe.pipeline.identities import (
    LawSpec,
    ModelSpec,
    compute_law_spec,
    compute_model_spec,
    find_model_limits,
)
from dynaprobe.series.datasets import DATASETS
from dynaprobe.studies.common.config import CommonSettings
lazy from dynaprobe.series.fetching import verify_file


def resolve_source(source: str) -> str:
    """Look a path up in the working directory, and then in the directory where the command was typed.

    A path inside the working directory is returned with the prefix "./", so that moving the directory reruns
    nothing. A source that is no existing path is returned as it is.
    """
    if file := parse_user_file(source):
        return f"{resolve_source(str(file))}:{split_user_source(source)[1]}"
    path = Path(source).expanduser()
    candidates = (path, Path(os.environ.get("PWD", "."), path))
    resolved = next((candidate.resolve() for candidate in candidates if candidate.exists()), None)
    if resolved is None:
        return source
    return f"./{resolved.relative_to(Path.cwd())}" if resolved.is_relative_to(Path.cwd()) else str(resolved)


class Plan:
    """What the settings name. Whatever needs to read a large file, or to run a user's model, is done on first use.

    Attributes:
        models: The setting `models`, by the key that stands for each model in paths. `datasets` is likewise.
        loadable_models: Those models, and the ones that only a study's section names.
        trained_models: The keys of the models that the workflow trains.
        limits: The context and horizon lengths that each loadable model supports, by key.
        laws: The laws by code, with the configured ranges. `law_sources` has the source of each.
        model_specs: The results of `get_model_spec` so far.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.models = parse_model_entries(settings.models)
        sections = [section for _, section in settings if isinstance(section, ConfigSection)]
        extra_models = [source for section in sections for source in section.extra_models]
        self.loadable_models = parse_model_entries([*settings.models, *extra_models])
        self.trained_models = [
            key for key, model in self.loadable_models.items() if is_trained_by_workflow(model.source)
        ]
        self.datasets = _parse_entries(
            "datasets", settings.datasets, DATASETS, lambda source: Path(source).stem
        )
        for source in (dataset.source for dataset in self.datasets.values()):
            if source not in DATASETS and not Path(source).suffix and not Path(source).is_file():
                raise build_unknown_name_error("data set", source, DATASETS, "The path of a file also works.")
        self.laws: dict[str, Law] = {}
        self.law_sources: dict[str, str] = {}
        for source in dict.fromkeys(
            name if name in NAMED_LAWS else resolve_source(name) for name in settings.laws
        ):
            self._add_law(source)
        check_range_codes(settings.ranges, self.laws.values())
        self.limits = {key: find_model_limits(model.source) for key, model in self.loadable_models.items()}
        self.model_specs: dict[str, ModelSpec] = {}
        self._law_specs: dict[str, LawSpec] = {}
        self._verified_files: set[Path] = set()

    def get_settings[T: CommonSettings](self, settings_class: type[T]) -> T:
        """Return the settings as an instance of a registered study's `settings_class`."""
        assert isinstance(self.settings, settings_class)
        return self.settings

    def get_model_spec(self, key: str) -> ModelSpec:
        if key not in self.model_specs:
            source = self.loadable_models[key].source
            self.model_specs[key] = compute_model_spec(source, self.settings.context, self.settings.horizon)
        return self.model_specs[key]

    def get_law_spec(self, code: str) -> LawSpec:
        if code not in self._law_specs:
            self._law_specs[code] = compute_law_spec(self.law_sources[code], self.settings)
        return self._law_specs[code]

    def get_law_ranges(self, code: str) -> dict[str, list[float]]:
        return {parameter.code: [parameter.low, parameter.high] for parameter in self.laws[code].parameters}

    def list_source_files(self) -> list[Path]:
        """Return the user's data files, and the files of the models and laws that have been identified."""
        paths = [dataset.source for dataset in self.datasets.values() if dataset.source not in DATASETS]
        paths += [path for model_spec in self.model_specs.values() for path in model_spec["files"]]
        paths += [path for law_spec in self._law_specs.values() for path in law_spec["files"]]
        return list(map(Path, paths))

    def find_dataset_file(self, key: str) -> Path | None:
        """Return the local file of a data set, or None if it has to be downloaded."""
        source = self.datasets[key].source
        if source not in DATASETS:
            if not Path(source).is_file():
                raise DynaprobeError(f'The file {source} does not exist. Check its path in "datasets".')
            return Path(source)
        if self.settings.data_dir is None:
            return None
        path = Path(resolve_source(self.settings.data_dir), DATASETS[source].file_name)
        if path not in self._verified_files:
            verify_file(DATASETS[source], path)
            self._verified_files.add(path)
        return path

    def _add_law(self, source: str) -> None:
        law = find_law(source, self.settings.ranges)
        for other in self.laws.values():
            if shared_codes := ({law.code} & {other.code}) or (set(law.codes) & set(other.codes)):
                raise DynaprobeError(
                    f'The laws "{law.name}" and "{other.name}" both use the code {min(shared_codes)}. Change one.'
                )
        self.laws[law.code], self.law_sources[law.code] = law, source


def parse_model_entries(sources: list[str | dict[str, str]]) -> dict[str, NamedSource]:
    """Return, by key, the models of a setting that has the form of `models`."""
    return _parse_entries("models", sources, [*MODELS, *BASELINES], _get_default_model_name)


def _get_default_model_name(source: str) -> str:
    if parse_user_file(source):
        return split_user_source(source)[1]
    if is_fitted_model_file(source):
        return Path(source).stem
    return Path(source).name if Path(source).is_dir() else source


def _parse_entries(
    setting: str,
    items: list[str | dict[str, str]],
    builtin_names: Collection[str],
    get_default_name: Callable[[str], str],
) -> dict[str, NamedSource]:
    entries: dict[str, NamedSource] = {}
    for item in items:
        for name, source in item.items() if isinstance(item, dict) else [("", item)]:
            source = source if source in builtin_names else resolve_source(source)
            entry = NamedSource(name or get_default_name(source), source)
            if entries.setdefault(entry.key, entry) != entry:
                raise DynaprobeError(
                    f'Two of "{setting}" are called "{entry.name}": {entries[entry.key].source} and {source}. '
                    "Name each one, as {my-name: source}."
                )
    return entries
