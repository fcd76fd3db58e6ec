# The paper's Table 2: the study `ablation`, end to end with ViT-small. It needs a GPU.
extends: ablation
base: paper-vit-small
