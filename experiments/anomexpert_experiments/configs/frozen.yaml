# Any source and any method on a CPU: a small neck on cached ResNet-18 features.
model:
  init_args:
    encoder:
      name: resnet18.a1_in1k
      image_size: 224
      frozen: true
    lr: 1.0e-3
data:
  augment: false
trainer:
  max_epochs: 30
