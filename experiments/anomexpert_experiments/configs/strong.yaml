# The best frozen recipe. It reads ResNet-18's middle stages, which describe texture and shape,
# where its last stage describes ImageNet's objects.
model:
  class_path: AnomExpertPlus
  init_args:
    encoder:
      name: resnet18.a1_in1k
      frozen: true
      readout: {stages: [-3, -2], regions: [whole, centre]}
    lr: 1.0e-3
methods:
  AnomExpertPlus:
    encoder: {neck_width: 0}
    finding_width: 128
    weight_decay: 3.0e-3
max_upscale: 2
data:
  augment: false
trainer:
  max_epochs: 20
# A hundred validation cases are too few to choose among epochs.
choose_epoch: last
