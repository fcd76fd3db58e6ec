"""Fits the parts of an encoder that follow from the training data before the first epoch."""

import logging

from anomexpert.encoders import Encoder
from anomexpert.errors import require
from anomexpert.training.data import OurData, UsersData
from anomexpert.training.plane_finding import fit_plane_space
from anomexpert.training.usual_planes import remember_planes

logger = logging.getLogger(__name__)


def has_trained(encoder: Encoder) -> bool:
    """A head that has trained needs the read-out and the scale on which it did."""
    return encoder.neck is not None and encoder.neck.is_standardised


def fit_encoder(encoder: Encoder, source: OurData | UsersData) -> None:
    """The memory of normal cases is always filled anew, and the read-out only for a new head."""
    if (memory := encoder.memory) is not None:
        memory.forget()
        encoder.usual_planes.forget()
        # A backbone that trains would move away from the patches that were remembered.
        if encoder.config.frozen:
            source.fill_memory(memory)
    remembers = memory is not None and memory.is_filled
    if encoder.gives_novelty:
        require(remembers, "Too few normal cases have images to learn from.")
    elif not has_trained(encoder):
        _fit_read_out(encoder, source)
    if remembers:
        remember_planes(encoder, *source.normal_features())


def _fit_read_out(encoder: Encoder, source: OurData | UsersData) -> None:
    if (localiser := encoder.localiser) is not None and not localiser.is_fitted:
        source.fit_localiser(localiser)
        if not localiser.is_fitted:
            logger.info(
                "No place in the images explains the labels, so the model has no heat maps."
            )
    if encoder.neck is not None:
        encoder.neck.standardise_like(source.training_features()[:, : encoder.read_width])
    if encoder.plane_space is not None:
        fit_plane_space(encoder.plane_space, list(map(encoder.whole_views, source.sample.bags)))
