# Bags of features that another tool made. The neck is MI-Net's (Wang et al., 2018).
model:
  class_path: AttentionMIL
  init_args:
    encoder:
      frozen: true
      neck_layers: [256, 128, 64]
      neck_dropout: 0.5
    lr: 1.0e-3
    weight_decay: 5.0e-3
# As in strong.yaml, which says why.
methods:
  AdditiveMIL: {score_scale: 0.1, input_scale: 32}
  # Behind this neck it is so deep that the common decay takes its weights to zero before it learns.
  SAMIL: {score_scale: 0.09, weight_decay: 1.0e-4}
  AAclsMIL: {keep_threshold: 0.5, lr: 2.0e-4}
data:
  reading: {feature_bags: true}
  augment: false
  max_train_images: 512
trainer:
  max_epochs: 40
choose_epoch: last
