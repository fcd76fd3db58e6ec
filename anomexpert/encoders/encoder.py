"""From pixels to one feature vector per image: a backbone, its preprocessing and its neck."""

import hashlib
import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from anomexpert.encoders.bfloat16 import in_bfloat16, runs_in_bfloat16, without_bfloat16
from anomexpert.encoders.building import build_backbone
from anomexpert.encoders.chunks import in_chunks
from anomexpert.encoders.config import RANDOM, EncoderConfig
from anomexpert.encoders.depth import drop_unread_blocks
from anomexpert.encoders.freezing import freeze, freeze_unused
from anomexpert.encoders.hugging_face import HuggingFaceNetwork
from anomexpert.encoders.localiser import POOLINGS, Localiser, around_the_peak
from anomexpert.encoders.memory import Memory, UsualPlanes, gaps_at_nearest_images
from anomexpert.encoders.neck import Neck
from anomexpert.encoders.patches import encode_filled, require_droppable_patches
from anomexpert.encoders.plane_space import PlaneSpace
from anomexpert.encoders.readout import Readout, pooled_stages, read_out, stages_of
from anomexpert.encoders.shortcuts import training_shortcuts
from anomexpert.encoders.sketch import Sketch
from anomexpert.encoders.structure import modules_to_trust
from anomexpert.encoders.user_network import checked_copy, description_of
from anomexpert.errors import InputError, first_line, require


class Encoder(nn.Module):
    """Maps uint8 pixels, or cached backbone features, to (images, `width`).

    With a learned read-out, an image's backbone features are, side by side: its fixed regions, the
    localiser's means, its heat map, its novelty map and any sketch. The maps only travel with them.
    A sketch follows the `width` columns of the output, for the method that has filled it.
    """

    pixel_mean: Tensor
    pixel_std: Tensor
    gives_novelty = False

    def __init__(self, config: EncoderConfig | nn.Module) -> None:
        super().__init__()
        if isinstance(config, nn.Module):
            config = EncoderConfig(network=config)
        self._structure: str | None = None
        if config.network is None:
            self.backbone, config = build_backbone(config)
        else:
            self.backbone, self._structure = checked_copy(config.network, config)
            config = replace(config, name=type(config.network).__name__, architecture=None)
            config = config.normalising_by_default(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        self.config = config
        if config.drop_empty_patches:
            require_droppable_patches(self.backbone, config.name, config.image_size)
        if config.frozen and config.network is None:
            self.backbone.to(memory_format=torch.channels_last)
        self.register_buffer("pixel_mean", 255 * torch.tensor(config.mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", 255 * torch.tensor(config.std).view(3, 1, 1), False)

        self.patch_shape: tuple[int, int] | None = None
        self.output_width = config.feature_width or self._measure_output()
        self.fixed_width = self.read_width = self.output_width
        self.localiser: Localiser | None = None
        self.memory: Memory | None = None
        self.usual_planes, self.sketch = UsualPlanes(), Sketch()
        if self.patch_shape:
            patches, width = self.patch_shape
            self.localiser, self.memory = Localiser(width), Memory()
            self.fixed_width = self.output_width - patches * width
            self.read_width = self.fixed_width + POOLINGS * width
        self.width = self.read_width
        self.neck: Neck | None = None
        if (config.frozen or config.keep_neck) and config.neck_width is not None:
            self.neck = Neck(
                self.width,
                config.neck_width,
                config.neck_dropout,
                config.neck_layers,
                config.neck_quick_dropout,
            )
            self.width = self.neck.width
        self.plane_space: PlaneSpace | None = None
        if self.neck is not None and config.readout and config.plane_width:
            self.plane_space = PlaneSpace(config.plane_width)
            self.width += config.plane_width
        frozen = set(freeze(self.backbone, config))
        # This skips a user's network, since which of its layers run may depend on the image.
        is_hugging_face = isinstance(self.backbone, HuggingFaceNetwork)
        if config.readout or (is_hugging_face and config.pooling == "own"):
            freeze_unused(self.backbone, lambda: self.backbone_features(self._blank(1)))
        if config.readout and config.network is None:
            drop_unread_blocks(self.backbone, config.readout)
        # By name, since the modules would keep a backbone alive that a shared one has replaced.
        self._frozen_names = {n for n, module in self.backbone.named_modules() if module in frozen}
        self.train()

    @property
    def backbone_width(self) -> int:
        return self._end_of_maps + self.sketch.width

    @property
    def _end_of_maps(self) -> int:
        return self.read_width + 2 * self.map_side**2

    @property
    def image_size(self) -> int:
        return self.config.image_size

    @property
    def feature_width(self) -> int | None:
        return self.config.feature_width

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def normalised(self, pixels: Tensor) -> Tensor:
        """(images, 1 or 3, side, side) uint8 → what the backbone reads. Grey is broadcast."""
        colour = pixels.expand(-1, 3, -1, -1)
        images = colour.to(self.pixel_mean.dtype, copy=True, memory_format=torch.channels_last)
        # PyTorch vectorises a whole row of constants, but not three broadcast ones.
        mean, std = (
            constant.expand(1, 3, 1, pixels.shape[3]).contiguous(memory_format=torch.channels_last)
            for constant in (self.pixel_mean, self.pixel_std)
        )
        return images.sub_(mean).div_(std)

    def backbone_features(self, pixels: Tensor) -> Tensor:
        """(images, 1 or 3, side, side) uint8 → (images, backbone width)."""
        output = self.backbone_output(pixels)
        return self.read_patches(output) if self.patch_shape else output

    def backbone_output(self, pixels: Tensor) -> Tensor:
        """(images, `output_width`): the fixed regions, and then a learned read-out's patches."""
        output = self._encode(pixels)
        # A frozen backbone never trains, and its cached features cannot depend on the mode.
        is_fixed = self.config.frozen or not self.training
        if self.config.mirror and is_fixed:
            mirrored = self._encode(pixels.flip(3))
            if self.patch_shape:
                fixed, patches = self.split_output(mirrored)
                turned_back = patches.unflatten(1, (self.map_side, -1)).flip(2)
                mirrored = torch.cat([fixed, turned_back.flatten(1)], dim=1)
            output = (output + mirrored) / 2
        # The cache keeps patches in half precision, and results must not depend on the cache.
        return output.half().float() if self.patch_shape and is_fixed else output

    def split_output(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """(..., `output_width`) → the fixed regions, and the patches (..., *`patch_shape`)."""
        start = self.fixed_width
        return output[..., :start], output[..., start:].unflatten(-1, self.patch_shape)

    def read_patches(self, output: Tensor) -> Tensor:
        """From the `backbone_output` of a learned read-out to the backbone features."""
        assert self.localiser is not None and self.memory is not None
        fixed, patches = self.split_output(output)
        with torch.autocast(output.device.type, enabled=False):
            sketch = [self.sketch(patches)] if self.sketch.is_filled else []
            return torch.cat([fixed, *self.localiser(patches), self.memory(patches), *sketch], 1)

    @property
    def map_side(self) -> int:
        """The patches along a side of a heat map, or 0 if the model has none."""
        return math.isqrt(self.patch_shape[0]) if self.patch_shape else 0

    def heat_maps(self, features: Tensor) -> Tensor | None:
        """(images, backbone width) → (images, rows, columns) weights from 0 to 1."""
        if self.gives_novelty and (maps := self.novelty_maps(features)) is not None:
            return around_the_peak(maps.flatten(1)).view_as(maps)
        if self.localiser is None or not self.localiser.is_fitted:
            return None
        return self._maps(features)[:, 0]

    def novelty_maps(self, features: Tensor) -> Tensor | None:
        """(images, backbone width) → (images, rows, columns) distances from normal patches."""
        return self._maps(features)[:, 1] if self.memory and self.memory.is_filled else None

    def plane_gaps(self, features: Tensor) -> Tensor | None:
        """Of one case's (images, backbone width): how far it is from having every usual plane."""
        if not self.usual_planes.is_filled:
            return None
        return gaps_at_nearest_images(self.usual_planes(self.last_views(features))[None])[0]

    def last_views(self, features: Tensor) -> Tensor:
        """The fixed regions of the stage whose patches are read."""
        assert self.config.readout is not None and self.patch_shape is not None
        width = (len(self.config.readout.regions) - 1) * self.patch_shape[1]
        return features[:, self.fixed_width - width : self.fixed_width]

    def _maps(self, features: Tensor) -> Tensor:
        maps = features[:, self.read_width : self._end_of_maps]
        return torch.unflatten(maps, 1, (2, self.map_side, self.map_side))

    def give_novelty(self) -> None:
        """From now on, an image's features are its highest novelty, and its distance to planes."""
        require(
            self.memory is not None and self.config.frozen,
            "A novelty model compares the patches of a frozen backbone. Set model.encoder.frozen, "
            'and have "learned" among model.encoder.readout.regions.',
        )
        self.gives_novelty, self.width, self.neck, self.plane_space = True, 1, None, None

    def whole_views(self, features: Tensor) -> Tensor:
        """The part of the backbone features that no label has shaped, if there is one."""
        return features[:, : self.fixed_width or self.read_width]

    @property
    def uses_bfloat16(self) -> bool:
        """Whether the backbone does so on its present device."""
        config = self.config
        is_plain = config.frozen and config.network is None and not config.drop_empty_patches
        is_wanted = is_plain and config.precision == "bfloat16"
        return is_wanted and runs_in_bfloat16(self.backbone, self.device)

    def _encode(self, pixels: Tensor) -> Tensor:
        config, images = self.config, self.normalised(pixels)
        if self.uses_bfloat16:
            return in_bfloat16(partial(_call, readout=config.readout), self.backbone, images)
        if config.network is not None:
            images = images.contiguous()  # Users' code calls `view`, which channels-last breaks.
        trains = self.training and torch.is_grad_enabled()
        if config.compile and trains:
            # Otherwise the graph would be compiled again for another number of images.
            torch._dynamo.maybe_mark_dynamic(images, 0)
            return _compiled()(self.backbone, images, config.readout)
        shortcuts = training_shortcuts(self.backbone, images, reads_head=config.readout is None)
        with shortcuts if trains and not config.frozen else nullcontext():
            if config.drop_empty_patches:
                return encode_filled(self.backbone, images, pixels, config.readout)
            return _call(self.backbone, images, config.readout)

    def features_in_chunks(self, pixels: Tensor) -> Tensor:
        """`backbone_features`, in bounded memory."""
        return in_chunks(self.backbone_features, self.backbone, pixels, self.config.chunk_size)

    def forward(self, inputs: Tensor) -> Tensor:
        features = self.features_in_chunks(inputs) if inputs.ndim == 4 else inputs
        if self.gives_novelty:
            peaks = self._maps(features)[:, 1].flatten(1).amax(dim=1, keepdim=True)
            return torch.cat([peaks, self.usual_planes(self.last_views(features))], dim=1)
        read = features[:, : self.read_width]
        parts = [read if self.neck is None else self.neck(read)]
        if self.plane_space is not None:
            parts.append(self.plane_space(self.whole_views(features)))
        if self.sketch.is_filled:
            parts.append(features[:, self._end_of_maps :])
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]

    def train(self, mode: bool = True) -> Self:
        """Frozen layers stay in evaluation mode, or their BatchNorm statistics would move."""
        super().train(mode)
        for name, module in self.backbone.named_modules():
            if name in self._frozen_names:
                module.training = False
        return self

    def fingerprint(self) -> str:
        """A digest of all that `backbone_features` depends on."""
        if self.localiser is None or self.memory is None:
            return self.backbone_fingerprint()
        digest = hashlib.sha256(repr((self.backbone_fingerprint(), self.backbone_width)).encode())
        for buffer in (*self.localiser.buffers(), *self.memory.buffers(), *self.sketch.buffers()):
            digest.update(buffer.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def backbone_fingerprint(self) -> str:
        """A digest of all that `backbone_output` depends on."""
        config = self.config
        digest = hashlib.sha256(repr((config.image_size, config.mean, config.std)).encode())
        if config.network is None:
            digest.update(repr((self.backbone, config.architecture)).encode())
            for tensor in self.backbone.state_dict().values():
                digest.update(tensor.cpu().contiguous().numpy())
        else:
            for part in description_of(self.backbone):
                digest.update(part)
        if config.feature_width:
            digest.update(repr(config.feature_width).encode())
        if config.readout or config.mirror:
            digest.update(repr((config.readout, config.mirror)).encode())
        if config.drop_empty_patches:
            digest.update(b"drop_empty_patches")
        if self.uses_bfloat16:
            digest.update(b"bfloat16")
        return digest.hexdigest()[:16]

    def saved_config(self) -> dict[str, Any]:
        """Plain values for `EncoderConfig.from_saved`, with no download and no local path."""
        name = Path(self.config.name).name if self.config.architecture else self.config.name
        offline = replace(self.config, name=name, weights=RANDOM, compile=False, network=None)
        return asdict(offline) | {"network": self._structure}

    def modules_to_trust(self) -> list[str]:
        """What loading this encoder needs in `trust`."""
        return modules_to_trust(self._structure) if self._structure else []

    def _blank(self, images: int) -> Tensor:
        return torch.zeros(images, 1, self.image_size, self.image_size)

    @torch.no_grad()
    def _measure_output(self) -> int:
        name, side = self.config.name, self.image_size
        self.backbone.eval()
        # A user's `squeeze()` fails on one image, and a mean over the wrong axis fails on two.
        for count in (1,) if self.config.network is None else (1, 2):
            try:
                with without_bfloat16():  # One image is not worth a copy of the weights.
                    output = self._measured(self._blank(count))
            except InputError:
                raise
            # The network's own code can raise anything.
            except Exception as error:
                raise InputError(
                    f"Encoder {name!r} cannot encode a {side} px image: {first_line(error)}"
                ) from error
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            require(
                isinstance(output, Tensor) and output.ndim == 2 and len(output) == count,
                f"Encoder {name!r} must map images ({count}, 3, {side}, {side}) to vectors "
                f"({count}, width), and gives {found}. End it with pooling and nn.Flatten().",
            )
        return output.shape[1]

    def _measured(self, pixels: Tensor) -> Tensor:
        """Encode, and note the shape of any patches."""
        readout = self.config.readout
        if not (readout and readout.is_learned):
            return self._encode(pixels)
        stages = stages_of(self.backbone, self.normalised(pixels).contiguous(), readout)
        self.patch_shape = math.prod(stages[-1].map.shape[2:]), stages[-1].map.shape[1]
        return pooled_stages(stages, readout)


def _call(network: nn.Module, images: Tensor, readout: Readout | None) -> Tensor:
    features: Tensor = network(images) if readout is None else read_out(network, images, readout)
    return features


@cache
def _compiled() -> Callable[[nn.Module, Tensor, Readout | None], Tensor]:
    return torch.compile(_call)
