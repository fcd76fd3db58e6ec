"""One text embedding per class."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from anomexpert.errors import InputError, first_line, require

Pooling = Literal["mean", "max_token_id"]

# Written by a language model and not reviewed by a clinician. The paper's own are unpublished.
PAPER_CLASS_DESCRIPTIONS = {
    "single arterial trunk": "Single arterial trunk: the outflow tract of the heart has failed to "
    "divide. One wide vessel leaves both ventricles in place of an aorta and a pulmonary artery.",
    "single ventricle": "Single ventricle: both atria drain into one pumping chamber. The "
    "four-chamber view shows no septum between the ventricles.",
    "alobar holoprosencephaly": "Alobar holoprosencephaly: the forebrain has not split into "
    "hemispheres. The axial head view shows one fluid cavity, fused thalami and no midline echo.",
    "anencephaly": "Anencephaly: the head end of the neural tube has stayed open. There is no "
    "skull vault and little brain above the orbits, in both head and profile views.",
    "encephalocele": "Encephalocele: part of the skull has not closed. A sac with fluid or brain "
    "tissue lies outside the head, most often at the back, beside a gap in the bone.",
    "bilateral renal agenesis": "Bilateral renal agenesis: neither kidney has formed. Both renal "
    "fossae are empty, the bladder does not fill, and there is almost no amniotic fluid.",
    "open spina bifida": "Open spina bifida: the vertebral arches and the skin have not closed "
    "over the spinal cord. The spine shows a gap, often with a cystic sac on the back.",
    "thanatophoric dysplasia": "Thanatophoric dysplasia: a lethal disorder of bone growth. The "
    "femur is very short and bowed, and the chest is narrow with short ribs.",
    "normal": "Normal fetus: no structural anomaly. The skull, brain, heart, kidneys, spine and "
    "limbs all have their usual shape and size.",
}


@torch.no_grad()
def embed_texts(texts: Sequence[str], encoder: str, pooling: Pooling) -> Tensor:
    """(texts, width), from a Hugging Face text encoder that is then discarded."""
    try:
        from transformers import AutoModel, AutoTokenizer
    except ImportError as error:
        raise InputError(
            "AAclsMIL's text encoder needs transformers: install anomexpert with its [hf] extra."
        ) from error
    try:
        tokenizer = AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)
        model = AutoModel.from_pretrained(encoder, trust_remote_code=False, use_kernels=False)
    # The hub clients and weight readers share no base error.
    except Exception as error:
        raise InputError(
            f"Cannot load the text encoder {encoder!r}: {first_line(error)}\n"
            "Give a local folder as --model.text_encoder, or vectors as --model.text_embeddings."
        ) from error
    tokens = tokenizer(list(texts), padding=True, return_tensors="pt")
    limit = model.config.max_position_embeddings
    require(tokens["input_ids"].shape[1] <= limit, f"A description is over {limit} tokens long.")
    states: Tensor = model.float().eval()(**tokens).last_hidden_state
    if pooling == "max_token_id":
        return states[torch.arange(len(texts)), tokens["input_ids"].argmax(dim=1)]
    mask: Tensor = tokens["attention_mask"][:, :, None]
    return (states * mask).sum(dim=1) / mask.sum(dim=1)
