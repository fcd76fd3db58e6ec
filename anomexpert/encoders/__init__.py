"""From pixels to one feature vector per image."""

from anomexpert.encoders.config import EncoderConfig
from anomexpert.encoders.encoder import Encoder
from anomexpert.encoders.readout import Readout

__all__ = ["Encoder", "EncoderConfig", "Readout"]
