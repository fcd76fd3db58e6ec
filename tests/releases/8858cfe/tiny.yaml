data:
  batch_size: 8
  source: /tmp/anomexpert-release/exams.csv
model:
  init_args:
    encoder:
      architecture:
        timm_args:
          depth: 3
          embed_dim: 8
          init_values: 1.0
          num_heads: 1
          patch_size: 4
      image_size: 16
      name: vit_small_patch14_dinov2.lvd142m
      weights: /tmp/anomexpert-release/tiny.safetensors
    lr: 0.01
trainer:
  max_epochs: 4
wandb:
  mode: disabled
