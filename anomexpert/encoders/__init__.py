"""From pixels to one feature vector per image."""

from anomexpert.encoders.encoder import Encoder, EncoderConfig

__all__ = ["Encoder", "EncoderConfig"]
