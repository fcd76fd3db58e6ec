# The paper's Figure 4: the study `sensitivity`, end to end with ViT-small. It needs a GPU.
extends: sensitivity
base: paper-vit-small
