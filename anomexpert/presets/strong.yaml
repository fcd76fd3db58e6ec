# The best frozen recipe, which lies under every other config. What it does not name has the
# default of its class: Adam at 1e-3, no augmentation, and the last epoch is kept.
model:
  class_path: AnomExpertPlus
  init_args:
    encoder:
      name: resnet18.a1_in1k
      frozen: true
      # The middle stages describe texture and shape. The last describes ImageNet's objects.
      readout: {stages: [-3, -2], regions: [whole, centre]}
methods:
  AnomExpertPlus:
    encoder: {neck_width: 0}
trainer:
  max_epochs: 20
