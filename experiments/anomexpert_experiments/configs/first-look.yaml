# What `make demo` runs: AnomExpertPlus as in `strong`, on a small phantom at a small size.
model:
  class_path: AnomExpertPlus
  init_args:
    encoder:
      name: resnet18.a1_in1k
      image_size: 128
      frozen: true
      readout: {stages: [-3, -2], regions: [whole, centre]}
    lr: 1.0e-3
methods:
  AnomExpertPlus:
    encoder: {neck_width: 0}
    finding_width: 128
    weight_decay: 3.0e-3
data:
  source: phantom
  phantom_cases: 150
  augment: false
  batch_size: 4
trainer:
  max_epochs: 20
choose_epoch: last
