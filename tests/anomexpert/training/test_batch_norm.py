"""Lightning's features that touch every BatchNorm layer leave a backbone what it was."""

import pytest
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.plugins import TorchSyncBatchNorm
from torch import nn

from anomexpert import CaseBagDataModule, EncoderConfig, InputError
from anomexpert.encoders.chunks import training_norms
from anomexpert.training.batch_norm import SyncTrainingNorms
from anomexpert_baselines import MeanNetMIL


def model_with(name, **settings):
    encoder = EncoderConfig(name, "random", 32, **settings)
    return MeanNetMIL(class_names=["clear", "spot"], encoder=encoder)


@pytest.mark.slow
def test_synchronised_layers_keep_their_activation_and_frozen_ones_stay(stock_trainer, exams):
    model = model_with("test_efficientnet", train_from="blocks.2")
    trainer = stock_trainer()
    trainer.strategy._layer_sync = TorchSyncBatchNorm()  # As sync_batchnorm gives it to DDP.
    trainer.fit(model, CaseBagDataModule(exams))
    pixels, layers = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8), list(model.modules())
    expected, training = model.eval().encoder(pixels), len(training_norms(model.train()))

    trainer.strategy._layer_sync.apply(model)
    assert [type(norm).__name__ for norm in training_norms(model.train())] == [
        "SyncBatchNormAct"
    ] * training
    assert 0 < training < sum(isinstance(layer, nn.BatchNorm2d) for layer in layers)
    torch.testing.assert_close(model.eval().encoder(pixels), expected)
    trainer.strategy._layer_sync.revert(model)
    assert list(model.modules()) == layers


def test_a_layer_that_cannot_be_converted_is_refused():
    class Squared(nn.BatchNorm2d):
        def forward(self, images):
            return super().forward(images) ** 2

    with pytest.raises(InputError, match="Squared"):
        SyncTrainingNorms().apply(nn.Sequential(Squared(3)))


@pytest.mark.slow
def test_weight_averaging_renews_only_the_statistics_that_train(stock_trainer, exams):
    model = model_with("test_resnet", train_from="layer4")
    frozen, training = model.encoder.backbone.bn1, model.encoder.backbone.layer4[0].bn1
    frozen.running_mean.fill_(0.25)
    data = CaseBagDataModule(exams)
    stock_trainer(2, callbacks=StochasticWeightAveraging(1e-4, 1)).fit(model, data)
    assert frozen.running_mean.unique().tolist() == [0.25]
    assert training.num_batches_tracked == len(data.train_dataloader())
