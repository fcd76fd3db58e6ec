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
  # Attention that starts sharp settles on one image, and the others then get no gradient.
  AdditiveMIL: {score_scale: 0.1, input_scale: 32}
  SAMIL: {score_scale: 0.09}
  # At the usual threshold it drops half of the images, and an absence shows in none of them.
  AAclsMIL: {keep_threshold: 0.5, lr: 2.0e-4}
max_upscale: 2
data:
  augment: false
trainer:
  max_epochs: 20
# A hundred validation cases are too few to choose among epochs.
choose_epoch: last
