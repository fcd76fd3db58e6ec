# What `make demo` runs: `strong` on a small phantom, with the small backbone at a small size.
model:
  init_args:
    encoder:
      name: vit_small_patch14_dinov2.lvd142m
      image_size: 128
data:
  source: phantom
  phantom_cases: 150
  batch_size: 4
