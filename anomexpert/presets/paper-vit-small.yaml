# The paper's recipe with ViT-small, end to end. It is meant for a GPU.
model:
  class_path: AnomExpert
  init_args:
    encoder:
      name: vit_small_patch16_224.augreg_in21k_ft_in1k
      image_size: 224
      frozen: false
      readout: null
    lr: 1.0e-4
    min_lr: 1.0e-6
    weight_decay: 1.0e-5
# The baselines as their authors published them, without our repairs.
methods:
  AdditiveMIL: {score_scale: 1, input_scale: 1}
  SAMIL: {score_scale: 1}
  AAclsMIL: {keep_threshold: 1}
  AnomExpertPlus: {finding_width: null}
data:
  batch_size: 8
  max_train_images: 25
  augment: true
  augmentation: {flip: 0.5}
  num_workers: 4
trainer:
  max_epochs: 60
choose_epoch: f1
patience: 20
max_upscale: null
