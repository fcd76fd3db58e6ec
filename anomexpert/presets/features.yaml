# Bags of features that another tool made. The neck is MI-Net's (Wang et al., 2018).
model:
  class_path: AttentionMIL
  init_args:
    encoder:
      # These two undo the backbone of `strong`.
      name: resnet18.a1_in1k
      readout: null
      neck_layers: [256, 128, 64]
      neck_dropout: 0.5
    weight_decay: 5.0e-3
methods:
  AnomExpertPlus: {finding_width: null}
  # Behind this neck it is so deep that the common decay takes its weights to zero before it learns.
  SAMIL: {weight_decay: 1.0e-4}
max_upscale: null
data:
  batch_size: 8
  reading: {feature_bags: true}
  max_train_images: 512
trainer:
  max_epochs: 40
