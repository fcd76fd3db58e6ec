"""timm's networks, with weights from the hub, a folder, or a file of timm, open_clip or MAE."""

import inspect
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from timm.models import _hub
from torch import Tensor, nn

from anomexpert.encoders.config import PRETRAINED, RANDOM, EncoderConfig
from anomexpert.errors import require, some

logger = logging.getLogger(__name__)

ARGUMENTS = "timm_args"
"""The key of `EncoderConfig.architecture` that holds the arguments of `timm.create_model`."""

_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")
# These would make a saved model read a file, or download one.
_LOADING_ARGUMENTS = ("pretrained", "checkpoint", "cache_dir")

State = dict[str, Tensor]


def is_timm(config: EncoderConfig) -> bool:
    if config.architecture is not None:
        return ARGUMENTS in config.architecture
    if config.name.startswith(_SOURCES) or timm.is_model(config.name.removeprefix("timm/")):
        return True
    file = Path(config.name) / "config.json"
    # Hugging Face's own folders say "architectures".
    return file.is_file() and "architecture" in json.loads(file.read_bytes())


def timm_backbone(config: EncoderConfig) -> tuple[nn.Module, EncoderConfig]:
    name = config.name.removeprefix("timm/")
    if config.architecture is None and not timm.is_model(name):
        return _from_repository(config)
    network, config = _build(config, download=config.weights == PRETRAINED)
    preprocessing = timm.data.resolve_model_data_config(network)
    return network, config.normalising_by_default(preprocessing["mean"], preprocessing["std"])


def _arguments(config: EncoderConfig) -> dict[str, Any]:
    return dict(config.architecture[ARGUMENTS]) if config.architecture else {}


def _create(config: EncoderConfig, pretrained: bool = False) -> Any:
    name = config.name.removeprefix("timm/")
    arguments: dict[str, Any] = {"num_classes": 0, **_arguments(config)}
    require(timm.is_model(name), f"timm has no model {name!r}.")
    loading = [key for key in arguments if key.startswith(_LOADING_ARGUMENTS)]
    require(not loading, f"encoder.architecture describes layers, and takes no {some(loading)}.")
    require(
        arguments.get("in_chans", 3) == 3,
        f"Encoder {name!r} does not read three channels. Wrap it in a module that does, and give "
        "that as encoder.network.",
    )
    if "img_size" in arguments or getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        arguments["img_size"] = config.image_size
    return timm.create_model(name, pretrained=pretrained, **arguments)


def _from_repository(config: EncoderConfig) -> tuple[nn.Module, EncoderConfig]:
    """The returned config names the architecture and its arguments, so it needs no repository."""
    has_source = config.name.startswith(_SOURCES)
    source, place = timm.models.parse_model_name(config.name) if has_source else (None, config.name)
    read_config: Callable[[str], Any]
    read_state: Callable[[str], Any]
    if source == "hf-hub":
        read_config, read_state = _hub.load_model_config_from_hf, _hub.load_state_dict_from_hf
    else:
        read_config, read_state = _hub.load_model_config_from_path, _hub.load_state_dict_from_path
    preprocessing, name, arguments = read_config(place)
    arguments.pop("num_classes", None)
    resolved = replace(config, name=name, architecture={ARGUMENTS: arguments})
    network, resolved = _build(resolved, download=False)
    if config.weights == PRETRAINED:
        _load(network, read_state(place), replace(resolved, weights=config.name))
    preprocessing = timm.data.resolve_data_config(pretrained_cfg=preprocessing)
    return network, resolved.normalising_by_default(preprocessing["mean"], preprocessing["std"])


def _build(config: EncoderConfig, download: bool) -> tuple[nn.Module, EncoderConfig]:
    """The network, with the weights of the user's file if `config.weights` names one."""
    if config.weights in (PRETRAINED, RANDOM):
        return _create(config, pretrained=download), config
    file = Path(config.weights)
    require(file.is_file(), f"The encoder's weights file {file} does not exist.")
    if file.suffix.lower() in (".npz", ".npy"):
        network = _create(config)
        timm.models.load_checkpoint(network, config.weights)
        return network, config
    state = timm.models.load_state_dict(config.weights)
    if config.pooling == "own" and any(key.startswith("visual.") for key in state):
        return _from_open_clip(state, config)
    if config.pooling == "own" and any(key.startswith("decoder_blocks.") for key in state):
        # A masked autoencoder. Its code normalises as ImageNet does, and timm's ViTs do not.
        config = config.normalising_by_default(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
    network = _create(config)
    _load(network, state, config)
    return network, config


def _from_open_clip(state: State, config: EncoderConfig) -> tuple[nn.Module, EncoderConfig]:
    """The image tower, with its projection in the place of timm's classifier."""
    trunk, head = _below("visual.trunk.", state), _below("visual.head.", state)
    require(
        head.keys() <= {"proj.weight", "proj.bias"} and (trunk or "visual.proj" in state),
        f"{config.weights} has an open_clip tower that timm cannot rebuild. Build it with "
        "open_clip, and give its `visual` module as encoder.network.",
    )
    config = _with_open_clip_normalisation(config, has_trunk=bool(trunk))
    classifier = _classifiers(config.name)[0]
    if head:
        bias = head.get("proj.bias", torch.zeros(len(head["proj.weight"])))
        trunk |= {f"{classifier}.weight": head["proj.weight"], f"{classifier}.bias": bias}
    # Without a trunk, the tower is open_clip's transformer, whose keys timm renames.
    width = len(trunk.get(f"{classifier}.weight", ())) if trunk else state["visual.proj"].shape[1]
    config = replace(config, architecture={ARGUMENTS: _arguments(config) | {"num_classes": width}})
    network = _create(config)
    _load(network, trunk or state, config)
    return network, config


def _with_open_clip_normalisation(config: EncoderConfig, has_trunk: bool) -> EncoderConfig:
    if config.mean and config.std:
        return config
    unstated = f"{config.weights} is an open_clip file, which does not state its normalisation."
    # Nearly all of open_clip's transformers use CLIP's values. Towers from timm vary.
    require(
        not has_trunk,
        f"{unstated} Set encoder.mean and encoder.std to those of its training: ImageNet's are "
        f"{list(IMAGENET_DEFAULT_MEAN)} and {list(IMAGENET_DEFAULT_STD)}, and CLIP's "
        f"{list(OPENAI_CLIP_MEAN)} and {list(OPENAI_CLIP_STD)}.",
    )
    logger.warning(
        "%s CLIP's is used: set encoder.mean and encoder.std if it had another. If it was trained "
        "with QuickGELU, choose an encoder.name with 'quickgelu'.",
        unstated,
    )
    return config.normalising_by_default(OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)


def _load(network: nn.Module, state: State, config: EncoderConfig) -> None:
    """`timm.create_model` is not used, since it leaves weights that the file lacks random."""
    # The filter renames old keys, and resizes position embeddings.
    adapt = getattr(inspect.getmodule(network), "checkpoint_filter_fn", None)
    report = network.load_state_dict(adapt(state, network) if adapt else state, strict=False)
    misfit = f"The weights {config.weights!r} are not for {config.name!r}"
    require(not report.missing_keys, f"{misfit}: they lack {some(report.missing_keys, 3)}.")
    if config.pooling == "own":
        # A deeper network of the family has all the keys too. Spare heads and decoders are fine.
        heads = {name.partition(".")[0] for name in _classifiers(config.name)}
        body = tuple(f"{name}." for name, _ in network.named_children() if name not in heads)
        extra = [k for k in report.unexpected_keys if k.startswith(body) and k.endswith(".weight")]
        require(not extra, f"{misfit}, which has no {some(extra, 3)}.")


def _classifiers(name: str) -> Sequence[str]:
    defaults = timm.get_pretrained_cfg(name.removeprefix("timm/"))
    names = getattr(defaults, "classifier", None) or "head"
    return [names] if isinstance(names, str) else list(names)


def _below(prefix: str, state: State) -> State:
    return {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}
