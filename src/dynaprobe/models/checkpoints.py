"""Find a checkpoint's files, in a directory or on the Hugging Face hub. Imports no torch."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors import SafetensorError, safe_open

from dynaprobe.core.digests import compute_content_digest
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.user_code import parse_user_file
from dynaprobe.models.architectures import FAMILIES, CheckpointConfig, Family, Limits
from dynaprobe.models.capabilities import Capabilities
from dynaprobe.models.catalogue import BASELINES, MODELS, TRAINED_BY_WORKFLOW
from dynaprobe.models.environments import describe_environment, install_environment
from dynaprobe.models.fitted_files import is_fitted_model_file

CONFIG_FILE, WEIGHTS_FILE, SHARD_INDEX_FILE = (
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
)
LORA_CONFIG_FILE, LORA_WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
SHARD_PATTERN, CODE_PATTERN = "model-?????-of-?????.safetensors", "*.py"
DOWNLOAD_PATTERNS = (
    *(CONFIG_FILE, WEIGHTS_FILE, SHARD_PATTERN, SHARD_INDEX_FILE),
    *(LORA_CONFIG_FILE, LORA_WEIGHTS_FILE, CODE_PATTERN),
)
TRUST_VARIABLE = "DYNAPROBE_TRUST_CODE"
HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(@(?P<revision>[\w./-]+))?")
# A socket poll overflows on a timeout of more than 24 days.
MAX_HUB_TIMEOUT_SECONDS = 86_400


@dataclass(frozen=True, repr=False)
class Checkpoint:
    """The configuration and safetensors weights of a known family, in `directory`.

    `lora_directory` holds a LoRA adapter that is to be merged into those weights, if there is one.
    """

    directory: Path
    config: CheckpointConfig
    family: Family
    lora_directory: Path | None = None

    @property
    def limits(self) -> Limits:
        return self.family.get_limits(self.config)

    @property
    def capabilities(self) -> Capabilities:
        return self.family.get_capabilities(self.config)

    @property
    def files(self) -> list[Path]:
        """Every file that loading reads."""
        code = self.directory.glob(CODE_PATTERN) if self.family.has_remote_code else ()
        files = sorted([self.directory / CONFIG_FILE, *list_weight_files(self.directory), *code])
        if self.lora_directory:
            files += [self.lora_directory / LORA_CONFIG_FILE, self.lora_directory / LORA_WEIGHTS_FILE]
        return files

    def compute_digest(self) -> str:
        """Return a digest of the contents of `files`."""
        return compute_content_digest(self.files)

    def __repr__(self) -> str:
        return f"<{self.family.name} checkpoint in {self.lora_directory or self.directory}>"


def list_weight_files(directory: Path) -> list[Path]:
    """Return the files that upstream loaders read, and no others, such as model_old.safetensors."""
    if (directory / WEIGHTS_FILE).is_file():
        return [directory / WEIGHTS_FILE]
    try:
        weight_map = json.loads((directory / SHARD_INDEX_FILE).read_bytes())["weight_map"]
        return sorted({directory / name for name in weight_map.values()})
    except (OSError, ValueError, KeyError, TypeError):
        return []


def read_checkpoint(directory: Path) -> Checkpoint:
    """Validate the checkpoint or LoRA adapter in `directory`. An adapter's base is downloaded if necessary."""
    if not (directory / LORA_CONFIG_FILE).exists():
        return _read_base_checkpoint(directory)
    config = _read_config(directory / LORA_CONFIG_FILE)
    if config.get("peft_type") != "LORA" or config.get("megatron_config"):
        raise DynaprobeError(
            f'{directory} holds an adapter with "peft_type" {config.get("peft_type")!r}; only plain "LORA" is '
            "supported. Merge it with merge_and_unload, and save the model with save_pretrained."
        )
    if not (directory / LORA_WEIGHTS_FILE).is_file():
        raise DynaprobeError(
            f"{directory} holds {LORA_CONFIG_FILE} but no {LORA_WEIGHTS_FILE}. Save the adapter again with "
            "save_pretrained. Pickled weights are never loaded."
        )
    _validate_safetensors(directory / LORA_WEIGHTS_FILE)
    base_directory = directory if list_weight_files(directory) else _find_lora_base(directory, config)
    return replace(_read_base_checkpoint(base_directory), lora_directory=directory)


def _read_base_checkpoint(directory: Path) -> Checkpoint:
    if not (weight_files := list_weight_files(directory)):
        raise DynaprobeError(
            f"{directory} holds no {WEIGHTS_FILE}. Save the model or its LoRA adapter there with save_pretrained. "
            "Pickled weights are never loaded."
        )
    for file in weight_files:
        _validate_safetensors(file)
    config = _read_config(directory / CONFIG_FILE)
    try:
        for family in FAMILIES:
            if family.matches_config(config):
                family.get_limits(config)
                family.get_capabilities(config)
                return Checkpoint(directory, config, family)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise DynaprobeError(
            f"{directory / CONFIG_FILE} is invalid: {cause}. Correct it, or save the model again."
        ) from error
    raise DynaprobeError(
        f"{directory} holds a {config.get('architectures')} model, which is not of a known family "
        f"({', '.join(family.name for family in FAMILIES)}). Wrap it with dynaprobe.torch_model instead."
    )


def _find_lora_base(directory: Path, config: CheckpointConfig) -> Path:
    """Return the directory of the base model that the adapter in `directory` names, by path or by hub id."""
    base = str(config.get("base_model_name_or_path") or "")
    for candidate in Path(base).expanduser(), directory / base, directory.parent / base:
        if base and list_weight_files(candidate):
            return candidate
    # A path into the hub's cache on another machine still names the repository and its commit.
    if snapshot := re.search(r"models--([\w.-]+?)--([\w.-]+)/snapshots/([0-9a-f]{40})", base):
        return _get_snapshot(f"{snapshot[1]}/{snapshot[2]}", snapshot[3])
    if HUB_ID.fullmatch(base):
        return _get_snapshot(base, config.get("revision"))
    raise DynaprobeError(
        f'Cannot find the base model of the LoRA adapter in {directory}: "base_model_name_or_path" is "{base}" in '
        f"{LORA_CONFIG_FILE}. Set it to a hub id or a directory, or copy the base model's files beside the adapter."
    )


def _validate_safetensors(file: Path) -> None:
    try:
        safe_open(file, "numpy")
    except (SafetensorError, OSError) as error:
        raise DynaprobeError(
            f"{file} is damaged ({error}). Delete it, and download or save it again."
        ) from error


def _read_config(file: Path) -> CheckpointConfig:
    try:
        return dict(json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise DynaprobeError(f"Cannot read {file} ({error}). Save the model again.") from error


def is_trained_by_workflow(source: str) -> bool:
    return source in MODELS and MODELS[source].repository == TRAINED_BY_WORKFLOW


def find_trained_directory(name: str) -> Path:
    directory = Path("results/models", name)
    if not directory.is_dir():
        raise DynaprobeError(
            f"{name} is {TRAINED_BY_WORKFLOW}, and the working directory has no {directory}. Train it with "
            f"`snakemake --cores 1 {directory}.nc --config models={name}`, or give the directory of your weights."
        )
    return directory


def parse_hub_address(source: str) -> tuple[str, str | None] | None:
    """Return the repository and revision of `name[@revision]` or `owner/repository[@revision]`; None if local."""
    name, _, revision = source.partition("@")
    if is_trained_by_workflow(name):
        if revision:
            raise DynaprobeError(
                f"{name} is {TRAINED_BY_WORKFLOW}, so it has no revisions. Leave out @{revision}."
            )
        return None
    if name in MODELS:
        return MODELS[name].repository, revision or MODELS[name].revision
    if Path(source).expanduser().is_dir():
        return None
    if is_fitted_model_file(source):
        raise DynaprobeError(
            f"{source} is a single file. For a checkpoint, name its directory. Load a concept model with "
            "dynaprobe.load_concept_model; `run_backtest` takes the result, and `dynaprobe audit` the file."
        )
    if match := HUB_ID.fullmatch(source):
        return match["repository"], match["revision"]
    if "/" in source:
        raise DynaprobeError(f"The model directory {source} does not exist. Check its path.")
    hint = "A hub id, a checkpoint's directory, or file.py:function also works."
    raise build_unknown_name_error("model", source, [*MODELS, *BASELINES], hint)


def find_cached_snapshot(repository: str, revision: str | None) -> Path | None:
    """Return the checkpoint's directory in the hub's local cache, if its weights are there. Uses no network."""
    from huggingface_hub import try_to_load_from_cache

    for name in LORA_WEIGHTS_FILE, CONFIG_FILE:
        if isinstance(file := try_to_load_from_cache(repository, name, revision=revision), str):
            directory = Path(file).parent
            required = list_weight_files(directory) if name == CONFIG_FILE else [directory / LORA_CONFIG_FILE]
            return directory if required and all(map(Path.is_file, required)) else None
    return None


def download_snapshot(repository: str, revision: str | None) -> Path:
    """Download the checkpoint into the hub's cache, and return its directory."""
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=list(DOWNLOAD_PATTERNS)))
    except Exception as error:  # The hub client propagates the errors of its HTTP library and of the disk.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DynaprobeError(
            f"Cannot get the checkpoint {repository} from the Hugging Face hub ({cause}), and no directory has "
            "that path. Check the name, your connection and your access, or give the path of a directory that "
            "holds it."
        ) from error


def fetch_latest_snapshot(repository: str, revision: str | None) -> Path:
    """As `download_snapshot`, but print a notice if the hub is unreachable and the cached revision is used."""
    from huggingface_hub import model_info

    if cached := find_cached_snapshot(repository, revision):
        try:
            model_info(repository, revision=revision, timeout=10)
        except Exception:  # As in `download_snapshot`.
            fallback = f"the cached revision {cached.name[:7]} of {repository} is used"
            print(f"The Hugging Face hub cannot be reached, so {fallback}.", file=sys.stderr)
            return cached
    return download_snapshot(repository, revision)


def _get_snapshot(repository: str, revision: str | None) -> Path:
    return find_cached_snapshot(repository, revision) or download_snapshot(repository, revision)


def check_trust(checkpoint: Checkpoint, revision: str) -> None:
    """Refuse a checkpoint that contains code, unless the user has named exactly this revision as trusted."""
    if checkpoint.family.has_remote_code and revision not in os.environ.get(TRUST_VARIABLE, "").split(","):
        raise DynaprobeError(
            f"{checkpoint.family.name} runs Python code that comes with its checkpoint. Read the .py files in "
            f"{checkpoint.directory}. If you trust them, set {TRUST_VARIABLE}={revision} in your environment."
        )


def find_checkpoint(source: str, latest: bool = False) -> tuple[Checkpoint, str]:
    """Return the checkpoint that `source` names, and its revision: a hub commit, or a digest of its files.

    It is downloaded if it is not in the hub's cache, or if `latest` is set and the hub has a newer revision.
    """
    if (address := parse_hub_address(source)) is None:
        directory = (
            find_trained_directory(source) if is_trained_by_workflow(source) else Path(source).expanduser()
        )
    else:
        directory = fetch_latest_snapshot(*address) if latest else _get_snapshot(*address)
    checkpoint = read_checkpoint(directory)
    # An adapter's commit does not identify its base model.
    revision = (
        directory.name if address and checkpoint.directory == directory else checkpoint.compute_digest()
    )
    check_trust(checkpoint, revision)
    return checkpoint, revision


def pin_checkpoint(source: str) -> dict[str, str]:
    """Fetch the latest revision of `source` and its environment. Return a record whose "pinned" names it exactly."""
    if source in BASELINES or parse_user_file(source):
        return {"checkpoint": source, "revision": "", "pinned": source}
    if is_fitted_model_file(source):
        return {"checkpoint": source, "revision": compute_content_digest([Path(source)]), "pinned": source}
    checkpoint, revision = find_checkpoint(source, latest=True)
    record = {"checkpoint": source, "revision": revision, "pinned": source}
    if address := parse_hub_address(source):
        commit = (checkpoint.lora_directory or checkpoint.directory).name
        record |= {"checkpoint": address[0], "pinned": f"{address[0]}@{commit}"}
    if environment := checkpoint.family.environment:
        install_environment(environment)
        record["environment"] = " ".join(describe_environment(environment))
    return record


def restore_checkpoint(record: Mapping[str, str]) -> None:
    """Fetch again what `pin_checkpoint` fetched for `record`, if it has been removed from the hub's cache."""
    uses_cache = "environment" in record or re.search("@[0-9a-f]{40}$", record.get("pinned", ""))
    if uses_cache and (environment := find_checkpoint(record["pinned"])[0].family.environment):
        install_environment(environment)
