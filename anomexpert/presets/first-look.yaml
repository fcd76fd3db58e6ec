# What `make demo` runs: `strong` on a small phantom, with the small backbone at a small size.
# Referral needs 19 held-out patients of each class. The rarest class has 29 here, so any two of the
# three folds hold enough of them to set the rule for the third.
model:
  init_args:
    encoder:
      name: vit_small_patch14_dinov2.lvd142m
      image_size: 168
data:
  source: phantom
  phantom_cases: 100
  phantom_anomalies: 2
  batch_size: 4
folds: 3
