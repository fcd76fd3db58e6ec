# The paper's recipe with ViT-tiny, end to end. It is meant for a GPU.
base: paper-vit-small
model:
  init_args:
    encoder:
      name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
