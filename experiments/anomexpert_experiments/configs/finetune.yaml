# `strong`, and then the backbone is fine-tuned too. If no epoch is as good on validation
# as the start, the start is kept.
model:
  class_path: AnomExpertPlus
  init_args:
    encoder:
      name: resnet18.a1_in1k
      keep_neck: true
      freeze_batch_norm: true
      readout: {stages: [-3, -2], regions: [whole, centre]}
    lr: 2.0e-4
    backbone_lr: 5.0e-5
methods:
  AnomExpertPlus:
    encoder: {neck_width: 0}
    finding_width: 128
    weight_decay: 3.0e-3
  # Attention that starts sharp settles on one image, and the others then get no gradient.
  AdditiveMIL: {score_scale: 0.1, input_scale: 32}
  SAMIL: {score_scale: 0.09}
  # At the usual threshold it drops half of the images, and an absence shows in none of them.
  AAclsMIL: {keep_threshold: 0.5, lr: 2.0e-4}
frozen_start: {epochs: 20, lr: 1.0e-3, batch_size: 8}
max_upscale: 2
data:
  augmentation:
    min_crop_area: 0.5
    rotation: 10
    zoom: 0.1
    brightness: 0.3
    contrast: 0.3
trainer:
  max_epochs: 8
  precision: auto
choose_epoch: last
