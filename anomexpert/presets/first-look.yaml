# What `make demo` runs: `strong` on a small phantom, at a small size.
model:
  init_args:
    encoder:
      image_size: 128
data:
  source: phantom
  phantom_cases: 150
  batch_size: 4
