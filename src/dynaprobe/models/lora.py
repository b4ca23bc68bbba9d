"""Merge a LoRA adapter, as peft saves it, into its base model."""

from pathlib import Path

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file
from torch import nn

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.checkpoints import LORA_WEIGHTS_FILE
from dynaprobe.models.network import Network

KEY_PREFIX = "base_model.model."


def merge_lora(network: Network, directory: Path) -> None:
    """Merge the adapter in `directory` into the network's module, in place. Every stored weight must be used."""
    module = network.module
    names_by_id = {id(submodule): name for name, submodule in module.named_modules()}
    stored = load_file(directory / LORA_WEIGHTS_FILE)
    config = LoraConfig.from_pretrained(str(directory))
    # A task's wrapper expects a language model, and peft warns if the base is loaded under another name.
    config.task_type = config.base_model_name_or_path = None
    # FlowState is loaded without the prediction class that holds it as its attribute `model`.
    is_unwrapped = not hasattr(module, "model") and all(
        name.startswith(f"{KEY_PREFIX}model.") for name in stored
    )
    adapted = get_peft_model(nn.ModuleDict({"model": module}) if is_unwrapped else module, config)
    expected = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    shapes = {name: value.shape for name, value in adapted.state_dict().items()} | {
        name: value.shape for name, value in expected.items()
    }
    problems = {
        "missing": [name for name in expected if name not in stored],
        "unused, or of the wrong shape": [name for name in stored if shapes.get(name) != stored[name].shape],
    }
    for problem, names in problems.items():
        if names:
            raise DynaprobeError(
                f"The LoRA adapter in {directory} does not fit its base model: {len(names)} weights are {problem}, "
                f'such as {names[0]}. Check "base_model_name_or_path" in adapter_config.json.'
            )
    set_peft_model_state_dict(adapted, stored)
    adapted.merge_and_unload()
    # peft replaces a block that was trained in full by a copy.
    for layer, block in network.blocks.items():
        network.blocks[layer] = module.get_submodule(names_by_id[id(block)])
