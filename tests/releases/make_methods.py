"""Stores a checkpoint of each method with a release's defaults, and what it predicts.

Run it with that release on the PYTHONPATH, after `make_fixtures.py`:

    python make_methods.py COMMIT

Mamba2MIL alone has 40 MB of weights. These weights repeat a short pattern, so they pack small.
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

import torch

import anomexpert
import anomexpert_baselines

METHODS = [getattr(anomexpert_baselines, name) for name in anomexpert_baselines.__all__]
METHODS += [anomexpert.AnomExpert, anomexpert.AnomExpertPlus]
PATTERN_LENGTH = 1009


@torch.no_grad()
def patterned(method):
    torch.manual_seed(0)
    arguments = {}
    if method is anomexpert_baselines.AAclsMIL:
        arguments["text_embeddings"] = {name: torch.randn(16).tolist() for name in "abc"}
    encoder = anomexpert.EncoderConfig("test_resnet", "random", 32, frozen=True, neck_width=16)
    model = method(class_names=list("abc"), encoder=encoder, **arguments)
    for weights in model.parameters():
        pattern = torch.randn(PATTERN_LENGTH)[torch.arange(weights.numel()) % PATTERN_LENGTH]
        if weights.ndim > 1:
            weights.copy_(pattern.reshape(weights.shape) * (2 / weights[0].numel()) ** 0.5)
        else:
            weights.add_(0.1 * pattern.reshape(weights.shape))
    return model


if __name__ == "__main__":
    release, predicted = Path(sys.argv[1]), {}
    with (
        tempfile.TemporaryDirectory() as folder,
        tarfile.open(release / "methods.tar.xz", "w:xz") as archive,
    ):
        for method in METHODS:
            model, file = patterned(method), Path(folder, f"{method.__name__}.ckpt")
            checkpoint = {"state_dict": model.state_dict(), "hyper_parameters": dict(model.hparams)}
            model.on_save_checkpoint(checkpoint)
            torch.save(checkpoint, file)
            archive.add(file, file.name)
            prediction = anomexpert.load(file).predict(release / "exams/01")
            predicted[method.__name__] = {
                "probabilities": prediction.probabilities,
                "evidence": prediction.diagnosis.evidence.tolist(),
            }
    (release / "methods.json").write_text(json.dumps(predicted))
