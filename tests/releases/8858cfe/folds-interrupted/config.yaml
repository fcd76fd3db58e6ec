# AnomExpert run, format 3
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 4
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: warn
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
  precision: null
model:
  class_path: anomexpert.AnomExpertPlus
  init_args:
    num_prototypes: 4
    top_k: 4
    plane_width: 64
    image_loss_weight: 2.0
    jitter: 0.3
    presence: true
    findings: true
    finding_width: 8
    weight_decay: 0.003
    encoder:
      name: vit_small_patch14_dinov2.lvd142m
      weights: /tmp/anomexpert-release/tiny.safetensors
      image_size: 16
      frozen: true
      train_from: null
      neck_width: 0
      neck_dropout: 0.6
      mean: null
      std: null
      architecture:
        timm_args:
          depth: 3
          embed_dim: 8
          init_values: 1.0
          num_heads: 1
          patch_size: 4
      chunk_size: null
      compile: false
      network: null
      readout:
        stages: null
        regions:
        - whole
        - centre
        - learned
      mirror: false
      keep_neck: false
      freeze_batch_norm: false
      pooling: own
      feature_width: null
      neck_layers: null
      drop_empty_patches: false
    lr: 0.01
    min_lr: 1.0e-06
    class_weighted: false
    optimizer: null
    lr_scheduler: null
    criterion: null
    backbone_lr: null
data:
  source: /tmp/anomexpert-release/exams.csv
  batch_size: 8
  max_train_images: 25
  augment: false
  augmentation:
    min_crop_area: 0.4
    flip: 0.0
    rotation: 15.0
    zoom: 0.2
    brightness: 0.4
    contrast: 0.4
    grey: 0.2
  split:
    seed: 0
    folds: null
    fold: 0
    hold_out: null
    keep_test: false
    repeat: 0
  sheet:
    columns: {}
    image_folder: .
    case_pattern: null
    rename_labels: {}
    label_precedence: []
    same_patient: {}
    dicom_folder: null
    join_on: patient
    encoding: null
    keep_columns: null
    labels: null
    labels_key: null
    outlines: true
  reading:
    frames_per_clip: 8
    crop_to_scan: false
    blank_margins:
    - 0.0
    - 0.0
    - 0.0
    - 0.0
    feature_bags: false
    crop_to_sector: false
  skip_unreadable: false
  phantom_cases: 600
  phantom_seed: 0
  num_workers: null
  cache_dir: null
  predict_on: test
  target:
    kind: single
    separator: ;
    normal: null
    order: []
    columns: []
  select:
    where: {}
    drop_unlabelled: false
    min_class_cases: 0
  clinical:
    columns:
    - age
    sheet: null
    key: null
    missing: []
    categories: []
    use: both
  scans_only: true
  allow_leaks: false
  show_burned_in: false
  train_masks: 0
seed_everything: 0
folds: 3
learning_curve: false
choose_epoch: last
patience: 20
max_upscale: 2.0
frozen_start:
  epochs: 0
  lr: null
  batch_size: null
evaluate_test: true
referral_accuracy: 0.95
positive: spot
operating_point: youden
wandb:
  mode: disabled
  project: anomexpert
  entity: null
  study: null
  variant: null
  share_predictions: false
