"""From the name of a published network to the network."""

from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import timm
from torch import nn

from anomexpert.encoders.config import EncoderConfig
from anomexpert.encoders.hugging_face import hugging_face_backbone
from anomexpert.encoders.timm_models import is_timm, timm_backbone
from anomexpert.errors import InputError, first_line, some


def build_backbone(given: EncoderConfig) -> tuple[nn.Module, EncoderConfig]:
    """A headless network, and the config with its normalisation, architecture and image size."""
    network, config = _built(given)
    if (side := _side_of_whole_patches(network, config)) != config.image_size:
        return _built(replace(given, image_size=side))
    return network, config


def _built(config: EncoderConfig) -> tuple[nn.Module, EncoderConfig]:
    if config.feature_width:
        return nn.Identity(), config.normalising_by_default([0] * 3, [1] * 3)
    name = config.name
    try:
        if is_timm(config):
            return timm_backbone(config)
        if config.architecture or "/" in name or Path(name).is_dir():
            return hugging_face_backbone(config)
    except InputError:
        raise
    # The hub clients and weight readers share no base error.
    except Exception as error:
        raise InputError(
            f"Cannot load the {config.weights!r} weights of encoder {name!r}: {first_line(error)}\n"
            "Without access to the model hub, give a weights file as --model.encoder.weights, "
            "or a downloaded timm or Hugging Face folder as --model.encoder.name."
        ) from error
    close = get_close_matches(name, timm.list_models())
    hint = f" Close names: {some(close)}." if close else ""
    raise InputError(f"Encoder {name!r} is not a timm model, a Hugging Face id or a folder.{hint}")


def _side_of_whole_patches(network: nn.Module, config: EncoderConfig) -> int:
    """A transformer ignores the pixels beyond its last whole patch, which would shift a map."""
    sizes = (getattr(module, "patch_size", None) for module in network.modules())
    patch = next((size[0] for size in sizes if isinstance(size, tuple | list)), 1)
    has_maps = config.readout and config.readout.is_learned
    return max(1, config.image_size // patch) * patch if has_maps else config.image_size
