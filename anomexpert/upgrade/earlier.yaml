# Facts about earlier releases. Nothing here is a default of today, and no value may change.

# What runs and models of formats 1 to 3 do not state.
third_config:
  ckpt_path: null
  wandb: {name: null, tags: null}
  data:
    sheet: {label_other_visits: true}
    phantom_anomalies: 8
  model:
    init_args:
      encoder: {precision: float32, plane_width: 0, neck_quick_dropout: false}
third_description:
  calibration: {farthest_image: null}
  prediction_interval: {half_width: null, patients: 0}
third_method_arguments:
  AnomExpertPlus: {compare: false}

# What runs of formats 1 and 2 do not state.
second_config:
  folds: null
  data:
    scans_only: false
    allow_leaks: true
    train_masks: 0
    show_burned_in: false
    sheet: {labels: null, labels_key: null, outlines: false}
  learning_curve: false

# What models of formats 1 and 2 do not state.
second_description:
  calibration: {intercepts: null}
  operating_point: {patients_with: 0, patients_without: 0, confidence: null}
  referral: {cutoffs: [], patients: []}
  novelty_limit: {threshold: null, patients: 0}
  caveats: []
  partly_listed: []
  seen_textures: null
  seen_patients: null
  patient_key: null
  had_leaks: false

# What runs and models of format 1 do not state, with the values that they had in effect.
config:
  model:
    init_args:
      optimizer: null
      lr_scheduler: null
      criterion: null
      backbone_lr: null
      encoder:
        network: null
        readout: null
        mirror: false
        keep_neck: false
        freeze_batch_norm: false
        pooling: legacy
        feature_width: null
        neck_layers: null
        drop_empty_patches: false
  data:
    split: {keep_test: false, repeat: 0}
    sheet: {keep_columns: null}
    reading: {feature_bags: false, crop_to_sector: false}
    predict_on: test
    target: {kind: single, separator: ";", normal: null, order: [], columns: []}
    select: {where: {}, drop_unlabelled: false, min_class_cases: 0}
    clinical: {columns: [], sheet: null, key: null, missing: [], categories: [], use: both}
  choose_epoch: f1
  max_upscale: null
  frozen_start: {epochs: 0, lr: 0.001, batch_size: 8}
  positive: null
  operating_point: null
method_arguments:
  CaseClassifier: {backbone_lr: null}
  AdditiveMIL: {input_scale: 1.0, score_scale: 1.0}
  AnomExpertPlus: {finding_width: null}
  SAMIL: {score_scale: 1.0}
description:
  clinical: null
  referral_accuracy: 0.95
  operating_point:
    {positive: null, rule: null, threshold: null, cases_with: 0, cases_without: 0,
     sensitivity: null, specificity: null, out_of_fold: false}
  seen_images: null
  prototype_names: {}
  prototype_planes: {}
calibration: {thresholds: null, exam_sizes: null, prototypes_collapsed: false}

# A study of format 1 stores no definition. That of a variant which had not begun follows from the
# defaults, presets and studies of its time.
defaults:
  model:
    class_path: AnomExpert
    init_args:
      encoder:
        {name: resnet18.a1_in1k, weights: pretrained, frozen: false, neck_width: 256,
         neck_dropout: 0.3, readout: null, mirror: false, keep_neck: false,
         freeze_batch_norm: false, drop_empty_patches: false}
      lr: 1.0e-4
      min_lr: 1.0e-6
      weight_decay: 1.0e-5
      class_weighted: false
  data:
    batch_size: 8
    max_train_images: 25
    augment: true
    augmentation:
      {min_crop_area: 0.4, flip: 0.5, rotation: 15.0, zoom: 0.2, brightness: 0.4, contrast: 0.4,
       grey: 0.2}
    split: {seed: 0}
    reading: {frames_per_clip: 8, crop_to_scan: false, crop_to_sector: false}
    skip_unreadable: false
    allow_leaks: true
    scans_only: false
    sheet: {outlines: false}
    phantom_cases: 600
    phantom_seed: 0
    clinical: {use: both}
  trainer: {max_epochs: 60, accumulate_grad_batches: 1, gradient_clip_val: null}
  patience: 20
  choose_epoch: f1
  max_upscale: null
  frozen_start: {epochs: 0, lr: 0.001, batch_size: 8}
  evaluate_test: true
  referral_accuracy: 0.95
  methods:
    AnomExpert:
      {num_prototypes: 30, top_k: 4, width: 256, prototype_loss_weight: 0.1, sinkhorn: true,
       sparse_selection: true, selection_bias: true}
    AnomExpertPlus:
      {num_prototypes: 30, top_k: 4, plane_width: 64, image_loss_weight: 2.0, jitter: 0.3,
       presence: true, findings: true, finding_width: null}
    AAclsMIL:
      {text_encoder: sentence-transformers/all-MiniLM-L6-v2, text_pooling: mean,
       keep_threshold: 1.0, prompt_loss_weight: 0.1, residual: false}
    AdditiveMIL: {hidden_widths: [256, 256], input_scale: 1.0, score_scale: 1.0}
    AttentionMIL: {attention_width: 128, gated: true}
    DSMIL: {loss: bce}
    Mamba2MIL: {flip: channel, dropout: 0.0}
    MaxNetMIL: {level: embedding}
    SAMIL:
      {supervised_attention: false, attention_loss_weight: 15.0, relevance_temperature: 0.1,
       score_scale: 1.0}
presets:
  frozen:
    model: {encoder: {image_size: 224, frozen: true}, lr: 0.001}
    data: {augment: false}
    trainer: {max_epochs: 30}
  strong:
    model:
      class_path: AnomExpertPlus
      encoder: {frozen: true, readout: &readout {stages: [-3, -2], regions: [whole, centre]}}
      lr: 0.001
    methods: &repairs
      AnomExpertPlus: {encoder: {neck_width: 0}, finding_width: 128, weight_decay: 0.003}
      AdditiveMIL: {score_scale: 0.1, input_scale: 32}
      SAMIL: {score_scale: 0.09}
      AAclsMIL: {keep_threshold: 0.5, lr: 0.0002}
    max_upscale: 2
    data: {augment: false}
    trainer: {max_epochs: 20}
    choose_epoch: last
  # Of the others, only what differs between variants. The rest is in any run's config.
  finetune:
    model: {class_path: AnomExpertPlus, encoder: {readout: *readout}, lr: 0.0002}
    methods: *repairs
    max_upscale: 2
    choose_epoch: last
  features:
    model: {class_path: AttentionMIL, encoder: {frozen: true}, lr: 0.001, weight_decay: 0.005}
    methods:
      AdditiveMIL: {score_scale: 0.1, input_scale: 32}
      SAMIL: {score_scale: 0.09, weight_decay: 0.0001}
      AAclsMIL: {keep_threshold: 0.5, lr: 0.0002}
    data: {augment: false}
    choose_epoch: last
  first-look:
    model: {class_path: AnomExpertPlus, encoder: {frozen: true, readout: *readout}, lr: 0.001}
    methods:
      AnomExpertPlus: {encoder: {neck_width: 0}, finding_width: 128, weight_decay: 0.003}
    data: {augment: false}
    trainer: {max_epochs: 20}
    choose_epoch: last
  paper-vit-small:
    model: {encoder: {name: vit_small_patch16_224.augreg_in21k_ft_in1k}}
# Each study's base, and its variants other than those that are named after a method or a sweep.
studies:
  comparison: {base: frozen, variants: {}}
  strong: {base: strong, variants: {}}
  sensitivity: {base: frozen, variants: {}}
  ablation:
    base: frozen
    variants:
      no prototype loss: {model.prototype_loss_weight: 0}
      softmax for Sinkhorn: {model.sinkhorn: false}
      dense selection: {model.sparse_selection: false}
      no bias: {model.selection_bias: false}
  ablation-plus:
    base: frozen
    variants:
      no image loss: {model: AnomExpertPlus, model.image_loss_weight: 0}
      no jitter: {model: AnomExpertPlus, model.jitter: 0}
      no presence: {model: AnomExpertPlus, model.presence: false}
      no findings: {model: AnomExpertPlus, model.findings: false}
      dense selection: {model: AnomExpertPlus, model.top_k: 30}
  ablation-strong:
    base: strong
    variants:
      strong: {}
      the last stage's mean: {model.encoder.readout: null}
      no central region: {model.encoder.readout.regions: [whole]}
      the shared neck: {model.encoder.neck_width: 256, model.finding_width: null}
      weight decay 1e-5: {model.weight_decay: 1.0e-5}
  clinical:
    base: strong
    variants:
      images and variables: {data.clinical.use: both}
      images alone: {data.clinical.use: images}
      variables alone: {data.clinical.use: variables, trainer.max_epochs: 1}
  paper-comparison:
    base: paper-vit-small
    variants:
      AttentionMIL: {model: AttentionMIL, model.encoder.name: resnet18.a1_in1k}
      MeanNetMIL: {model: MeanNetMIL, model.encoder.name: resnet50.a1_in1k}
      MaxNetMIL: {model: MaxNetMIL, model.encoder.name: resnet34.a1_in1k}
      TransMIL: {model: TransMIL, model.encoder.name: resnet50.a1_in1k}
      DSMIL: {model: DSMIL, model.encoder.name: resnet50.a1_in1k}
      AdditiveMIL: {model: AdditiveMIL, model.encoder.name: resnet18.a1_in1k}
      Mamba2MIL: {model: Mamba2MIL, model.encoder.name: resnet50.a1_in1k}
      SAMIL: {model: SAMIL, model.encoder.name: resnet50.a1_in1k}
      AAclsMIL:
        {model: AAclsMIL, model.encoder.name: resnet18.a1_in1k,
         model.text_encoder: google-bert/bert-base-uncased, model.text_pooling: max_token_id}
      AnomExpert ViT-tiny:
        {model: AnomExpert, model.encoder.name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
      AnomExpert ViT-small: {model: AnomExpert}
