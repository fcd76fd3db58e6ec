# Fine-tuning in a hurry: only the last stage of ResNet-18 learns, at ten times the paper's rate.
model:
  init_args:
    encoder:
      name: resnet18.a1_in1k
      image_size: 96
      train_from: layer4
    lr: 1.0e-3
data:
  # Mild, since so few epochs cannot gain from the paper's.
  augmentation:
    min_crop_area: 0.9
    zoom: 0.1
    brightness: 0.1
    contrast: 0.1
trainer:
  max_epochs: 8
