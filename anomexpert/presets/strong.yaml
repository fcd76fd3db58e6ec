# The best frozen recipe, which lies under every other config. What it does not name has the
# default of its class: Adam at 1e-3, no augmentation, and the last epoch is kept.
model:
  class_path: AnomExpertPlus
  init_args:
    encoder:
      name: vit_base_patch14_dinov2.lvd142m
      frozen: true
      readout: {stages: null, regions: [whole, centre, learned]}
      precision: bfloat16
      plane_width: 16
      neck_quick_dropout: true
methods:
  AnomExpertPlus:
    encoder: {neck_width: 0, neck_dropout: 0.6}
data:
  batch_size: null
trainer:
  max_epochs: 20
