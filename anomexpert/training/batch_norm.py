"""Two features of Lightning replace or reset every BatchNorm layer. These make them safe."""

from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import LayerSync
from timm.layers import BatchNormAct2d, convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from anomexpert.encoders.chunks import training_norms
from anomexpert.errors import require


class SyncTrainingNorms(LayerSync):
    """For `sync_batchnorm`. Lightning's own drops the activation inside timm's layers.

    It would also put new layers, which train, in the place of those that are frozen.
    """

    def __init__(self) -> None:
        self._replaced: list[tuple[nn.Module, str, nn.Module]] = []

    def apply(self, model: nn.Module) -> nn.Module:
        norms = training_norms(model)
        self._replaced = [
            (parent, name, child)
            for parent in model.modules()
            for name, child in parent.named_children()
            if child in norms and not isinstance(child, nn.SyncBatchNorm)
        ]
        for parent, name, norm in self._replaced:
            require(
                type(norm).forward in (_BatchNorm.forward, BatchNormAct2d.forward),
                f"sync_batchnorm would change what a {type(norm).__name__} computes. Set "
                "--model.encoder.freeze_batch_norm true instead.",
            )
            setattr(parent, name, convert_sync_batchnorm(norm))
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for parent, name, norm in self._replaced:
            norm.load_state_dict(getattr(parent, name).state_dict())
            setattr(parent, name, norm.train(parent.training))
        self._replaced = []
        return model


class KeepFrozenStatistics(Callback):
    """`StochasticWeightAveraging` erases all statistics, and a frozen layer never learns anew."""

    def __init__(self) -> None:
        self._kept: list[tuple[nn.Module, dict[str, Tensor]]] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        frozen = [m for m in pl_module.modules() if isinstance(m, _BatchNorm) and not m.training]
        self._kept = [
            (norm, {name: buffer.clone() for name, buffer in norm.named_buffers(recurse=False)})
            for norm in frozen
        ]

    def on_train_epoch_start(self, *_: Any) -> None:
        for norm, statistics in self._kept:
            for name, values in statistics.items():
                norm.get_buffer(name).copy_(values)
