# The paper's recipe with ViT-tiny, end to end. It needs a GPU.
model:
  init_args:
    encoder:
      name: vit_tiny_patch16_224.augreg_in21k_ft_in1k
      image_size: 224
    lr: 1.0e-4
    min_lr: 1.0e-6
    weight_decay: 1.0e-5
data:
  batch_size: 8
  max_train_images: 25
  augment: true
  num_workers: 4
trainer:
  max_epochs: 60
patience: 20
