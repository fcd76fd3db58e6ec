"""How a method would do on cases that it has not seen, found before it trains in earnest."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from anomexpert.bags import Bags, CaseBatch, Diagnosis
from anomexpert.inference.diagnosing import evaluating
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.training.sample import TrainingSample

FOLDS, EPOCHS, MOST_IMAGES, CASES_IN_A_BATCH = 3, 20, 16_000, 16
Losses = Callable[[Diagnosis, CaseBatch], dict[str, Tensor]]


@torch.enable_grad()
def held_out_logits(
    model: TrainedModel, losses: Losses, sample: TrainingSample, bags: Sequence[Tensor]
) -> Tensor:
    """Each case's logits from a short training on the other folds' backbone features.

    The model's weights and the random state are afterwards as they were.
    """
    targets, folds = sample.targets, sample.folds % FOLDS
    backbone = set(model.encoder.backbone.parameters())
    head = [p for p in model.parameters() if p.requires_grad and p not in backbone]
    start = [parameter.detach().clone() for parameter in head]

    def diagnosed(cases: Tensor) -> tuple[Diagnosis, CaseBatch]:
        chosen = [bags[case] for case in cases.tolist()]
        inputs, labels = torch.cat(chosen).to(model.device), targets[cases].to(model.device)
        batch = CaseBatch(inputs, tuple(map(len, chosen)), labels)
        return model.aggregate(Bags.from_flat(model.encoder(inputs), batch.sizes)), batch

    logits, sizes = torch.zeros(len(bags), model.num_classes), torch.tensor(list(map(len, bags)))
    with torch.random.fork_rng(devices=[model.device] if model.device.type == "cuda" else []):
        torch.manual_seed(0)  # Under DDP, every rank must come to the same result.
        for fold in folds.unique():
            training, held_out = (folds != fold).nonzero()[:, 0], (folds == fold).nonzero()[:, 0]
            order = torch.cat([training[torch.randperm(len(training))] for _ in range(EPOCHS)])
            steps = order[sizes[order].cumsum(0) <= MOST_IMAGES].split(CASES_IN_A_BATCH)
            rate, decay = model.hparams["lr"], model.hparams["weight_decay"]
            optimizer = torch.optim.Adam(head, rate, weight_decay=decay, fused=True)
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(steps))
            for cases in steps:
                torch.stack(list(losses(*diagnosed(cases)).values())).sum().backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
            with evaluating(model):
                for cases in held_out.split(CASES_IN_A_BATCH):
                    logits[cases] = diagnosed(cases)[0].logits.cpu()
                for parameter, value in zip(head, start, strict=True):
                    parameter.copy_(value)
    return logits
