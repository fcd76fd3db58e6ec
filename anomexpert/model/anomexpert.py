"""AnomExpert: identify the planes of an exam, then select those that matter for each anomaly."""

from typing import Any

import torch
from torch import Tensor, nn

from anomexpert.bags import Bags, CaseBatch, Diagnosis
from anomexpert.errors import require
from anomexpert.model.prototype_use import PrototypeMethod
from anomexpert.model.prototypes import PlanePrototypes
from anomexpert.model.selection import PlaneSelection

PRESENT_MASS = 0.01


class AnomExpert(PrototypeMethod):
    """Plane prototypes with disease-aware sparse selection.

        f_i = Lin(encoder(x_i))
        m_k = Σ_i A_ik + 1e-6,  v_k = Σ_i A_ik f_i / m_k        (A: `PlanePrototypes`)
        z_c = Σ_k α_ck v_k                                       (α: `PlaneSelection`)
        logits = Lin([z_1 … z_C]),  loss = cross-entropy + λ · L_proto

    Args:
        num_prototypes: K, the number of plane prototypes.
        top_k: How many planes each class selects.
        width: The width of the embeddings.
        prototype_loss_weight: λ. Zero is the ablation without the prototype loss.
        sinkhorn: False is the ablation with a softmax in its place.
        sparse_selection: False is the ablation that keeps all present planes.
        selection_bias: False is the ablation without the class × prototype bias B.
    """

    search_space = PrototypeMethod.search_space | {
        "num_prototypes": [10, 20, 30, 50],
        "top_k": [2, 4, 8],
    }

    def __init__(
        self,
        num_prototypes: int = 30,
        top_k: int = 4,
        width: int = 256,
        prototype_loss_weight: float = 0.1,
        sinkhorn: bool = True,
        sparse_selection: bool = True,
        selection_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        require(
            min(num_prototypes, top_k, width) > 0 and prototype_loss_weight >= 0,
            "num_prototypes, top_k and width must be above 0, and prototype_loss_weight ≥ 0.",
        )
        super().__init__(**kwargs)
        self.prototype_loss_weight = prototype_loss_weight
        self.projection = nn.Linear(self.encoder.width, width)
        self.prototypes = PlanePrototypes(num_prototypes, width, balanced=sinkhorn)
        # Their loss is their only gradient; without it, weight decay would shrink them to zero.
        self.prototypes.requires_grad_(prototype_loss_weight > 0)
        kept = top_k if sparse_selection else num_prototypes
        self.selection = PlaneSelection(
            self.num_classes, num_prototypes, width, kept, selection_bias
        )
        self.classifier = nn.Linear(self.num_classes * width, self.num_classes)

    def aggregate(self, bags: Bags) -> Diagnosis:
        embeddings = self.projection(bags.flat())
        assignments, prototype_loss = self.prototypes(embeddings)
        embeddings, assignments = bags.pad(embeddings), bags.pad(assignments)

        mass = assignments.sum(dim=1) + 1e-6  # (cases, prototypes)
        shares = assignments / mass[:, None]  # (cases, images, prototypes)
        # From 100 prototypes up, a small bag could spread too thinly to have any plane present.
        present = (mass > PRESENT_MASS) | (mass == mass.amax(dim=1, keepdim=True))
        planes = shares.mT @ embeddings  # (cases, prototypes, width)
        selection = self.selection(planes, present)  # (cases, classes, prototypes)
        logits = self.classifier((selection @ planes).flatten(1))

        # With A and α fixed the logits are linear in f: E_ij = Σ_c weight_ic · (W_jc · f_i).
        weights = shares @ selection.mT  # (cases, images, classes)
        blocks = self.classifier.weight.unflatten(1, (self.num_classes, -1))
        readings = torch.einsum("bid,jcd->bijc", embeddings, blocks)
        evidence = (readings * weights[:, :, None]).sum(dim=3)
        extras = {"present": present, "prototype_loss": prototype_loss}
        return Diagnosis(logits, evidence, assignments, extras, selection)

    def losses(self, diagnosis: Diagnosis, batch: CaseBatch) -> dict[str, Tensor]:
        prototype = self.prototype_loss_weight * diagnosis.extras["prototype_loss"]
        return super().losses(diagnosis, batch) | {"prototype": prototype}

    def evidence_bias(self) -> Tensor:
        return self.classifier.bias
