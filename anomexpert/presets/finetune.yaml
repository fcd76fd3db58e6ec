# `strong`, and then the backbone is fine-tuned too. If no epoch is as good on validation
# as the start, the start is kept.
model:
  init_args:
    encoder:
      frozen: false
      keep_neck: true
      freeze_batch_norm: true
    lr: 2.0e-4
    # A self-supervised transformer forgets at the rates that suit a ResNet.
    backbone_lr: 1.0e-6
frozen_start: {epochs: 20}
data:
  batch_size: 8
  augmentation:
    min_crop_area: 0.5
    rotation: 10
    zoom: 0.1
    brightness: 0.3
    contrast: 0.3
trainer:
  max_epochs: 8
  precision: auto
