"""Image networks from timm and Hugging Face, each mapping normalised images to one vector."""

from difflib import get_close_matches
from pathlib import Path

import timm
from torch import nn

from anomexpert.encoders.config import EncoderConfig
from anomexpert.encoders.hugging_face import hugging_face_backbone
from anomexpert.encoders.timm_models import is_timm, timm_backbone
from anomexpert.errors import InputError, first_line, some


def build_backbone(config: EncoderConfig) -> tuple[nn.Module, EncoderConfig]:
    """A headless network, and `config` with the normalisation and architecture of its weights."""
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
    raise InputError(
        f"Encoder {name!r} is not a timm model, a Hugging Face id or a folder."
        + (f" Close names: {some(close)}." if close else "")
    )
