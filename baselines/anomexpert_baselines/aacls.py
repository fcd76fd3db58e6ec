"""AAcls-MIL (Liang, Xu, Zhang et al., MICCAI 2025)."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from anomexpert import Bags, CaseBatch, CaseClassifier, Diagnosis
from anomexpert.errors import require, some
from anomexpert.tasks.target import ESTIMATE
from anomexpert_baselines.blocks.experts import HEADS, AttentionExperts
from anomexpert_baselines.blocks.text import PAPER_CLASS_DESCRIPTIONS, Pooling, embed_texts

SELECTION_TEMPERATURE = 0.01
PROMPT_TEMPERATURE = 0.07
Value = TypeVar("Value")


class AAclsMIL(CaseClassifier):
    """Text prompts select the images, and a mixture of attention experts pools them.

        f_i = ReLU(Lin(h_i)),  S_ik = cos(f_i, t_k)
        MFS: keep image i if r_i = max_k softmax_k(S_ik / 0.01) is at least β · mean r
        PPL: the mean over kept images of CE(S_i / 0.07, y)

    With several labels a case, PPL is the mean over its diagnoses, and zero for a normal case.
    A number has one prompt, so every image is kept and there is no PPL.

    The evidence is each image's softmax over the class texts. The original embeds them with an
    unnamed PubMedBERT. Its unused projector and its constant balancing term are left out, β is a
    plain setting, and the most confident image is always kept.

    Args:
        descriptions: A text for each class name. The paper's nine classes have model-written ones.
        text_encoder: A Hugging Face id or folder.
        text_pooling: "max_token_id" is the released code's rule.
        text_embeddings: A precomputed vector for each class name, in place of the three above.
        keep_threshold: β. The published 1 drops half of the images, so that a plane which is
            present looks absent.
        prompt_loss_weight: The weight of PPL.
        residual: The released code adds the attention's output to itself; true adds its input.
    """

    frozen_lr = 2e-4
    search_space = CaseClassifier.search_space | {
        "keep_threshold": [0.5, 0.75, 1.0],
        "prompt_loss_weight": {"times": 10},
    }

    texts: Tensor

    def __init__(
        self,
        descriptions: dict[str, str] | None = None,
        text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
        text_pooling: Pooling = "mean",
        text_embeddings: dict[str, list[float]] | None = None,
        keep_threshold: float = 0.5,
        prompt_loss_weight: float = 0.1,
        residual: bool = False,
        **kwargs: Any,
    ) -> None:
        require(not (descriptions and text_embeddings), "Give descriptions or text_embeddings.")
        super().__init__(**kwargs)
        self.keep_threshold, self.prompt_loss_weight = keep_threshold, prompt_loss_weight
        self.residual = residual
        if text_embeddings is None:
            texts = embed_texts(self._prompts(descriptions), text_encoder, text_pooling)
        else:
            vectors = self._by_class(text_embeddings, "text_embeddings")
            require(len(set(map(len, vectors))) == 1, "The text_embeddings differ in length.")
            texts = torch.tensor(vectors, dtype=torch.float32)
        width = texts.shape[1]
        require(width % HEADS == 0, f"Text embeddings of width {width} do not divide by {HEADS}.")
        self.register_buffer("texts", texts)
        self.embed = nn.Sequential(nn.Linear(self.encoder.width, width), nn.ReLU())
        self.class_token = nn.Parameter(torch.randn(width))
        self.norm = nn.LayerNorm(width)
        self.experts = AttentionExperts(width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.classifier = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.num_classes))

    def aggregate(self, bags: Bags) -> Diagnosis:
        embedded = bags.pad(self.embed(bags.flat()))
        similarity = functional.normalize(embedded, dim=2) @ functional.normalize(self.texts).T
        evidence = bags.fill((similarity.detach() / SELECTION_TEMPERATURE).softmax(dim=2), 0)
        # A hard threshold: float32 sums could tip it by the order of the images.
        confidence = evidence.amax(dim=2).cpu().double()
        threshold = self.keep_threshold * confidence.sum(dim=1) / bags.sizes.cpu()
        kept = confidence >= torch.minimum(threshold, confidence.amax(dim=1))[:, None]
        kept = kept.to(bags.mask.device) & bags.mask

        tokens = torch.cat([self.class_token.expand(len(kept), 1, -1), embedded], dim=1)
        mixed = self.experts(Bags(self.norm(tokens), functional.pad(kept, (1, 0), value=True)))
        state = mixed + (self.class_token if self.residual else mixed)
        logits = self.classifier(state + self.feed_forward(state))
        return Diagnosis(logits, evidence, extras={"similarity": similarity, "kept": kept})

    def losses(self, diagnosis: Diagnosis, batch: CaseBatch) -> dict[str, Tensor]:
        kept = diagnosis.extras["kept"]
        log_scores = (diagnosis.extras["similarity"] / PROMPT_TEMPERATURE).log_softmax(dim=2)
        if not self.diagnostic_task.has_classes:
            return super().losses(diagnosis, batch)
        if batch.labels.ndim == 1:
            per_image = -log_scores.take_along_dim(batch.labels[:, None, None], dim=2)[..., 0]
        else:
            shares = functional.normalize(batch.labels.float(), p=1, dim=1)
            per_image = -(log_scores * shares[:, None]).sum(dim=2)
        prompt = self.mean_over_cases((per_image * kept).sum(dim=1) / kept.sum(dim=1), batch.labels)
        return super().losses(diagnosis, batch) | {"prompt": self.prompt_loss_weight * prompt}

    def offline_args(self) -> dict[str, Any]:
        arguments = super().offline_args()
        arguments.pop("text_encoder", None)
        embeddings = dict(zip(self.class_names, self.texts.tolist(), strict=True))
        return arguments | {"descriptions": None, "text_embeddings": embeddings}

    def _prompts(self, descriptions: dict[str, str] | None) -> list[str]:
        if self.class_names == [ESTIMATE]:
            self.provenance.caveats.append(
                "AAclsMIL has no prompts to choose between for a number, so it keeps every image."
            )
            return self.class_names
        if descriptions is not None:
            return self._by_class(descriptions, "descriptions")
        if all(name.casefold() in PAPER_CLASS_DESCRIPTIONS for name in self.class_names):
            self.provenance.caveats.append("AAclsMIL's class descriptions are model-written.")
            return [PAPER_CLASS_DESCRIPTIONS[name.casefold()] for name in self.class_names]
        self.provenance.caveats.append(
            "AAclsMIL has no descriptions, and embeds the bare class names."
        )
        return self.class_names

    def _by_class(self, values: Mapping[str, Value], setting: str) -> list[Value]:
        missing = [name for name in self.class_names if not values.get(name)]
        require(not missing, f"AAclsMIL's {setting} lack the classes {some(missing)}.")
        return [values[name] for name in self.class_names]
