# A few minutes on a laptop: the later half of ResNet-18, fine-tuned on small phantom images.
model:
  init_args:
    encoder:
      name: resnet18.a1_in1k
      image_size: 64
      train_from: layer3
    lr: 1.0e-3
data:
  source: phantom
  augment: false
trainer:
  max_epochs: 8
