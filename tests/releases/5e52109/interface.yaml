api:
  anomexpert.testing:CHECKS: null
  anomexpert.testing:CLASS_NAMES: null
  anomexpert:AnomExpert:
  - [num_prototypes, POSITIONAL_OR_KEYWORD, '30']
  - [top_k, POSITIONAL_OR_KEYWORD, '4']
  - [width, POSITIONAL_OR_KEYWORD, '256']
  - [prototype_loss_weight, POSITIONAL_OR_KEYWORD, '0.1']
  - [sinkhorn, POSITIONAL_OR_KEYWORD, 'True']
  - [sparse_selection, POSITIONAL_OR_KEYWORD, 'True']
  - [selection_bias, POSITIONAL_OR_KEYWORD, 'True']
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:AnomExpert.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:AnomExpert.evidence_bias:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:AnomExpert.losses:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [diagnosis, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:AnomExpertPlus:
  - [num_prototypes, POSITIONAL_OR_KEYWORD, '30']
  - [top_k, POSITIONAL_OR_KEYWORD, '4']
  - [plane_width, POSITIONAL_OR_KEYWORD, '64']
  - [image_loss_weight, POSITIONAL_OR_KEYWORD, '2.0']
  - [jitter, POSITIONAL_OR_KEYWORD, '0.3']
  - [presence, POSITIONAL_OR_KEYWORD, 'True']
  - [findings, POSITIONAL_OR_KEYWORD, 'True']
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:AnomExpertPlus.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:AnomExpertPlus.evidence_bias:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:AnomExpertPlus.losses:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [diagnosis, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Augmentation:
  - [min_crop_area, POSITIONAL_OR_KEYWORD, '0.4']
  - [flip, POSITIONAL_OR_KEYWORD, '0.5']
  - [rotation, POSITIONAL_OR_KEYWORD, '15.0']
  - [zoom, POSITIONAL_OR_KEYWORD, '0.2']
  - [brightness, POSITIONAL_OR_KEYWORD, '0.4']
  - [contrast, POSITIONAL_OR_KEYWORD, '0.4']
  - [grey, POSITIONAL_OR_KEYWORD, '0.2']
  anomexpert:Augmentation.apply:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [pixels, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [side, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [random, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Augmentation.brightness: null
  anomexpert:Augmentation.contrast: null
  anomexpert:Augmentation.draw_warp:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [width, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [height, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [side, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [random, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Augmentation.flip: null
  anomexpert:Augmentation.grey: null
  anomexpert:Augmentation.min_crop_area: null
  anomexpert:Augmentation.rotation: null
  anomexpert:Augmentation.source_side:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [side, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Augmentation.zoom: null
  anomexpert:Bags:
  - [features, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [mask, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Bags.fill:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [values, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [padding, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Bags.flat:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Bags.from_flat: null
  anomexpert:Bags.pad:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [values, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Bags.pool:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [weights, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Bags.sizes: null
  anomexpert:Bags.softmax:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [scores, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Bags.with_flat:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [features, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule:
  - [source, POSITIONAL_OR_KEYWORD, '''phantom''']
  - [batch_size, POSITIONAL_OR_KEYWORD, '8']
  - [max_train_images, POSITIONAL_OR_KEYWORD, '25']
  - [augment, POSITIONAL_OR_KEYWORD, 'True']
  - [augmentation, POSITIONAL_OR_KEYWORD, '']
  - [split, POSITIONAL_OR_KEYWORD, '']
  - [sheet, POSITIONAL_OR_KEYWORD, '']
  - [reading, POSITIONAL_OR_KEYWORD, '']
  - [skip_unreadable, POSITIONAL_OR_KEYWORD, 'False']
  - [phantom_cases, POSITIONAL_OR_KEYWORD, '600']
  - [phantom_seed, POSITIONAL_OR_KEYWORD, '0']
  - [num_workers, POSITIONAL_OR_KEYWORD, None]
  - [cache_dir, POSITIONAL_OR_KEYWORD, None]
  anomexpert:CaseBagDataModule.cases: null
  anomexpert:CaseBagDataModule.cases_in:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [split, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.class_names: null
  anomexpert:CaseBagDataModule.cohort: null
  anomexpert:CaseBagDataModule.list_files:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.load_state_dict:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [state_dict, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.loader:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [cases, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [model, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [sampler, POSITIONAL_OR_KEYWORD, None]
  anomexpert:CaseBagDataModule.prepare:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [model, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.require_a_case_for_each_device:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [devices, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.require_same_reading:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [model, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.setup:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [stage, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.source_cases: null
  anomexpert:CaseBagDataModule.split:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [plan, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.state_dict:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.train_dataloader:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.transfer_batch_to_device:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [device, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [dataloader_idx, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBagDataModule.val_dataloader:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseBatch:
  - [inputs, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [sizes, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [labels, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [relevance, POSITIONAL_OR_KEYWORD, None]
  - [planes, POSITIONAL_OR_KEYWORD, ()]
  - [case_ids, POSITIONAL_OR_KEYWORD, ()]
  anomexpert:CaseBatch.case_ids: null
  anomexpert:CaseBatch.inputs: null
  anomexpert:CaseBatch.labels: null
  anomexpert:CaseBatch.planes: null
  anomexpert:CaseBatch.relevance: null
  anomexpert:CaseBatch.sizes: null
  anomexpert:CaseClassifier:
  - [class_names, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [encoder, POSITIONAL_OR_KEYWORD, '']
  - [lr, POSITIONAL_OR_KEYWORD, '0.0001']
  - [min_lr, POSITIONAL_OR_KEYWORD, 1e-06]
  - [weight_decay, POSITIONAL_OR_KEYWORD, 1e-05]
  - [class_weighted, POSITIONAL_OR_KEYWORD, 'False']
  anomexpert:CaseClassifier.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.caveats:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.check_trainer:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [trainer, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.check_training_cases:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [cases, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.configure_optimizers:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.description:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.evidence_bias:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.forward:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.load_from_checkpoint: null
  anomexpert:CaseClassifier.losses:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [diagnosis, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.mean_over_cases:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [losses, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [labels, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.offline_args:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.on_save_checkpoint:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [checkpoint, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.on_train_epoch_end:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.on_validation_epoch_end:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.on_validation_start:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.order_invariant: null
  anomexpert:CaseClassifier.predict:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [folder, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.setup:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [stage, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.training_step:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch_index, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.validation_step:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch_index, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:CaseClassifier.weigh_classes:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [training_labels, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:Diagnosis:
  - [logits, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [evidence, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [assignments, POSITIONAL_OR_KEYWORD, None]
  - [extras, POSITIONAL_OR_KEYWORD, '']
  anomexpert:Diagnosis.assignments: null
  anomexpert:Diagnosis.class_blind: null
  anomexpert:EncoderConfig:
  - [name, POSITIONAL_OR_KEYWORD, '''resnet18.a1_in1k''']
  - [weights, POSITIONAL_OR_KEYWORD, '''pretrained''']
  - [image_size, POSITIONAL_OR_KEYWORD, '224']
  - [frozen, POSITIONAL_OR_KEYWORD, 'False']
  - [train_from, POSITIONAL_OR_KEYWORD, None]
  - [neck_width, POSITIONAL_OR_KEYWORD, '256']
  - [neck_dropout, POSITIONAL_OR_KEYWORD, '0.3']
  - [mean, POSITIONAL_OR_KEYWORD, None]
  - [std, POSITIONAL_OR_KEYWORD, None]
  - [architecture, POSITIONAL_OR_KEYWORD, None]
  - [chunk_size, POSITIONAL_OR_KEYWORD, None]
  - [compile, POSITIONAL_OR_KEYWORD, 'False']
  anomexpert:EncoderConfig.architecture: null
  anomexpert:EncoderConfig.chunk_size: null
  anomexpert:EncoderConfig.compile: null
  anomexpert:EncoderConfig.frozen: null
  anomexpert:EncoderConfig.image_size: null
  anomexpert:EncoderConfig.mean: null
  anomexpert:EncoderConfig.name: null
  anomexpert:EncoderConfig.neck_dropout: null
  anomexpert:EncoderConfig.neck_width: null
  anomexpert:EncoderConfig.std: null
  anomexpert:EncoderConfig.train_from: null
  anomexpert:EncoderConfig.weights: null
  anomexpert:ImageReading:
  - [frames_per_clip, POSITIONAL_OR_KEYWORD, '8']
  - [crop_to_scan, POSITIONAL_OR_KEYWORD, 'False']
  - [blank_margins, POSITIONAL_OR_KEYWORD, '(0.0, 0.0, 0.0, 0.0)']
  anomexpert:ImageReading.blank_margins: null
  anomexpert:ImageReading.crop_to_scan: null
  anomexpert:ImageReading.frames_of:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [count, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:ImageReading.frames_per_clip: null
  anomexpert:InputError: null
  anomexpert:Prediction:
  - [case, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [predicted, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [probabilities, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [calibrated, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [refer, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [diagnosis, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert:SheetFormat:
  - [columns, POSITIONAL_OR_KEYWORD, '']
  - [image_folder, POSITIONAL_OR_KEYWORD, '''.''']
  - [case_pattern, POSITIONAL_OR_KEYWORD, None]
  - [rename_labels, POSITIONAL_OR_KEYWORD, '']
  - [label_precedence, POSITIONAL_OR_KEYWORD, '']
  - [same_patient, POSITIONAL_OR_KEYWORD, '']
  - [dicom_folder, POSITIONAL_OR_KEYWORD, None]
  - [join_on, POSITIONAL_OR_KEYWORD, '''patient''']
  - [encoding, POSITIONAL_OR_KEYWORD, None]
  anomexpert:SheetFormat.case_pattern: null
  anomexpert:SheetFormat.dicom_folder: null
  anomexpert:SheetFormat.encoding: null
  anomexpert:SheetFormat.image_folder: null
  anomexpert:SheetFormat.join_on: null
  anomexpert:SplitPlan:
  - [seed, POSITIONAL_OR_KEYWORD, '0']
  - [folds, POSITIONAL_OR_KEYWORD, None]
  - [fold, POSITIONAL_OR_KEYWORD, '0']
  - [hold_out, POSITIONAL_OR_KEYWORD, None]
  anomexpert:SplitPlan.fold: null
  anomexpert:SplitPlan.folds: null
  anomexpert:SplitPlan.hold_out: null
  anomexpert:SplitPlan.seed: null
  anomexpert:load:
  - [path, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [trust, POSITIONAL_OR_KEYWORD, ()]
  anomexpert_baselines:AAclsMIL:
  - [descriptions, POSITIONAL_OR_KEYWORD, None]
  - [text_encoder, POSITIONAL_OR_KEYWORD, '''sentence-transformers/all-MiniLM-L6-v2''']
  - [text_pooling, POSITIONAL_OR_KEYWORD, '''mean''']
  - [text_embeddings, POSITIONAL_OR_KEYWORD, None]
  - [keep_threshold, POSITIONAL_OR_KEYWORD, '1.0']
  - [prompt_loss_weight, POSITIONAL_OR_KEYWORD, '0.1']
  - [residual, POSITIONAL_OR_KEYWORD, 'False']
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:AAclsMIL.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:AAclsMIL.caveats:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:AAclsMIL.losses:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [diagnosis, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:AAclsMIL.offline_args:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:AdditiveMIL:
  - [hidden_widths, POSITIONAL_OR_KEYWORD, '(256, 256)']
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:AdditiveMIL.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:AdditiveMIL.evidence_bias:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:AttentionMIL:
  - [attention_width, POSITIONAL_OR_KEYWORD, '128']
  - [gated, POSITIONAL_OR_KEYWORD, 'True']
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:AttentionMIL.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:DSMIL:
  - [loss, POSITIONAL_OR_KEYWORD, '''bce''']
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:DSMIL.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:DSMIL.losses:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [diagnosis, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:Mamba2MIL:
  - [flip, POSITIONAL_OR_KEYWORD, '''channel''']
  - [dropout, POSITIONAL_OR_KEYWORD, '0.0']
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:Mamba2MIL.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:Mamba2MIL.order_invariant: null
  anomexpert_baselines:MaxNetMIL:
  - [level, POSITIONAL_OR_KEYWORD, '''embedding''']
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:MaxNetMIL.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:MaxNetMIL.evidence_bias:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:MeanNetMIL:
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:MeanNetMIL.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:MeanNetMIL.evidence_bias:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:SAMIL:
  - [supervised_attention, POSITIONAL_OR_KEYWORD, 'False']
  - [relevant_planes, POSITIONAL_OR_KEYWORD, None]
  - [attention_loss_weight, POSITIONAL_OR_KEYWORD, '15.0']
  - [relevance_temperature, POSITIONAL_OR_KEYWORD, '0.1']
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:SAMIL.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:SAMIL.caveats:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:SAMIL.check_training_cases:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [cases, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:SAMIL.losses:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [diagnosis, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [batch, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:TransMIL:
  - [kwargs, VAR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:TransMIL.aggregate:
  - [self, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  - [bags, POSITIONAL_OR_KEYWORD, <class 'inspect._empty'>]
  anomexpert_baselines:TransMIL.order_invariant: null
defaults:
  data.augment: true
  data.augmentation.brightness: 0.4
  data.augmentation.contrast: 0.4
  data.augmentation.flip: 0.5
  data.augmentation.grey: 0.2
  data.augmentation.min_crop_area: 0.4
  data.augmentation.rotation: 15.0
  data.augmentation.zoom: 0.2
  data.batch_size: 8
  data.cache_dir: null
  data.max_train_images: 25
  data.num_workers: null
  data.phantom_cases: 600
  data.phantom_seed: 0
  data.reading.blank_margins: [0.0, 0.0, 0.0, 0.0]
  data.reading.crop_to_scan: false
  data.reading.frames_per_clip: 8
  data.sheet.case_pattern: null
  data.sheet.columns: {}
  data.sheet.dicom_folder: null
  data.sheet.encoding: null
  data.sheet.image_folder: .
  data.sheet.join_on: patient
  data.sheet.label_precedence: []
  data.sheet.rename_labels: {}
  data.sheet.same_patient: {}
  data.skip_unreadable: false
  data.source: phantom
  data.split.fold: 0
  data.split.folds: null
  data.split.hold_out: null
  data.split.seed: 0
  evaluate_test: true
  model.class_path: anomexpert.AnomExpert
  model.init_args.class_weighted: false
  model.init_args.encoder.architecture: null
  model.init_args.encoder.chunk_size: null
  model.init_args.encoder.compile: false
  model.init_args.encoder.frozen: false
  model.init_args.encoder.image_size: 224
  model.init_args.encoder.mean: null
  model.init_args.encoder.name: resnet18.a1_in1k
  model.init_args.encoder.neck_dropout: 0.3
  model.init_args.encoder.neck_width: 256
  model.init_args.encoder.std: null
  model.init_args.encoder.train_from: null
  model.init_args.encoder.weights: pretrained
  model.init_args.lr: 0.0001
  model.init_args.min_lr: 1.0e-06
  model.init_args.num_prototypes: 30
  model.init_args.prototype_loss_weight: 0.1
  model.init_args.selection_bias: true
  model.init_args.sinkhorn: true
  model.init_args.sparse_selection: true
  model.init_args.top_k: 4
  model.init_args.weight_decay: 1.0e-05
  model.init_args.width: 256
  patience: 20
  referral_accuracy: 0.95
  seed_everything: 0
  trainer.accelerator: auto
  trainer.accumulate_grad_batches: 1
  trainer.barebones: false
  trainer.benchmark: null
  trainer.callbacks: null
  trainer.check_val_every_n_epoch: 1
  trainer.default_root_dir: null
  trainer.detect_anomaly: false
  trainer.deterministic: warn
  trainer.devices: 1
  trainer.enable_autolog_hparams: true
  trainer.enable_checkpointing: null
  trainer.enable_model_summary: false
  trainer.enable_progress_bar: null
  trainer.fast_dev_run: false
  trainer.gradient_clip_algorithm: null
  trainer.gradient_clip_val: null
  trainer.inference_mode: true
  trainer.limit_predict_batches: null
  trainer.limit_test_batches: null
  trainer.limit_train_batches: null
  trainer.limit_val_batches: null
  trainer.log_every_n_steps: null
  trainer.logger: false
  trainer.max_epochs: 60
  trainer.max_steps: -1
  trainer.max_time: null
  trainer.min_epochs: null
  trainer.min_steps: null
  trainer.model_registry: null
  trainer.num_nodes: 1
  trainer.num_sanity_val_steps: 0
  trainer.overfit_batches: 0.0
  trainer.plugins: null
  trainer.precision: null
  trainer.profiler: null
  trainer.reload_dataloaders_every_n_epochs: 0
  trainer.strategy: auto
  trainer.sync_batchnorm: false
  trainer.use_distributed_sampler: true
  trainer.val_check_interval: null
  wandb.entity: null
  wandb.mode: offline
  wandb.project: anomexpert
  wandb.share_predictions: false
  wandb.study: null
  wandb.variant: null
flags:
  audit: [--config, --help, --out, -c, -h]
  benchmark: [--base, --config, --dry-run, --folds, --help, --jobs, --leave-one-out, --methods, --online, --out, --seeds, --slurm, -c, -h]
  dashboard: [--entity, --help, --online, --out, --project, --study, -h]
  explain: [--config, --device, --help, --out, --trust, -c, -h]
  export: [--config, --device, --help, --int8, --no-onnx, --out, --trust, -c, -h]
  fit: [--config, --help, --help-all, --online, --out, --resume, -c, -h]
  missing-plane: [--help, --out, --seed, -h]
  predict: [--config, --device, --help, --out, --trust, -c, -h]
  report: [--help, -h]
  speed: [--exams, --help, --images, --only, --out, -h]
  test: [--config, --device, --help, --out, --trust, -c, -h]
methods:
  AAclsMIL: {model.class_path: anomexpert_baselines.AAclsMIL, model.init_args.class_weighted: false, model.init_args.descriptions: null, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null,
    model.init_args.encoder.compile: false, model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k,
    model.init_args.encoder.neck_dropout: 0.3, model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained,
    model.init_args.keep_threshold: 1.0, model.init_args.lr: 0.0001, model.init_args.min_lr: 1.0e-06, model.init_args.prompt_loss_weight: 0.1, model.init_args.residual: false, model.init_args.text_embeddings: null,
    model.init_args.text_encoder: sentence-transformers/all-MiniLM-L6-v2, model.init_args.text_pooling: mean, model.init_args.weight_decay: 1.0e-05}
  AdditiveMIL:
    model.class_path: anomexpert_baselines.AdditiveMIL
    model.init_args.class_weighted: false
    model.init_args.encoder.architecture: null
    model.init_args.encoder.chunk_size: null
    model.init_args.encoder.compile: false
    model.init_args.encoder.frozen: false
    model.init_args.encoder.image_size: 224
    model.init_args.encoder.mean: null
    model.init_args.encoder.name: resnet18.a1_in1k
    model.init_args.encoder.neck_dropout: 0.3
    model.init_args.encoder.neck_width: 256
    model.init_args.encoder.std: null
    model.init_args.encoder.train_from: null
    model.init_args.encoder.weights: pretrained
    model.init_args.hidden_widths: [256, 256]
    model.init_args.lr: 0.0001
    model.init_args.min_lr: 1.0e-06
    model.init_args.weight_decay: 1.0e-05
  AnomExpert: {model.class_path: anomexpert.AnomExpert, model.init_args.class_weighted: false, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null, model.init_args.encoder.compile: false,
    model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k, model.init_args.encoder.neck_dropout: 0.3,
    model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained, model.init_args.lr: 0.0001, model.init_args.min_lr: 1.0e-06,
    model.init_args.num_prototypes: 30, model.init_args.prototype_loss_weight: 0.1, model.init_args.selection_bias: true, model.init_args.sinkhorn: true, model.init_args.sparse_selection: true, model.init_args.top_k: 4,
    model.init_args.weight_decay: 1.0e-05, model.init_args.width: 256}
  AnomExpertPlus: {model.class_path: anomexpert.AnomExpertPlus, model.init_args.class_weighted: false, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null, model.init_args.encoder.compile: false,
    model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k, model.init_args.encoder.neck_dropout: 0.3,
    model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained, model.init_args.findings: true, model.init_args.image_loss_weight: 2.0,
    model.init_args.jitter: 0.3, model.init_args.lr: 0.0001, model.init_args.min_lr: 1.0e-06, model.init_args.num_prototypes: 30, model.init_args.plane_width: 64, model.init_args.presence: true, model.init_args.top_k: 4,
    model.init_args.weight_decay: 1.0e-05}
  AttentionMIL: {model.class_path: anomexpert_baselines.AttentionMIL, model.init_args.attention_width: 128, model.init_args.class_weighted: false, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null,
    model.init_args.encoder.compile: false, model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k,
    model.init_args.encoder.neck_dropout: 0.3, model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained,
    model.init_args.gated: true, model.init_args.lr: 0.0001, model.init_args.min_lr: 1.0e-06, model.init_args.weight_decay: 1.0e-05}
  DSMIL: {model.class_path: anomexpert_baselines.DSMIL, model.init_args.class_weighted: false, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null, model.init_args.encoder.compile: false,
    model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k, model.init_args.encoder.neck_dropout: 0.3,
    model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained, model.init_args.loss: bce, model.init_args.lr: 0.0001,
    model.init_args.min_lr: 1.0e-06, model.init_args.weight_decay: 1.0e-05}
  Mamba2MIL: {model.class_path: anomexpert_baselines.Mamba2MIL, model.init_args.class_weighted: false, model.init_args.dropout: 0.0, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null,
    model.init_args.encoder.compile: false, model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k,
    model.init_args.encoder.neck_dropout: 0.3, model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained,
    model.init_args.flip: channel, model.init_args.lr: 0.0001, model.init_args.min_lr: 1.0e-06, model.init_args.weight_decay: 1.0e-05}
  MaxNetMIL: {model.class_path: anomexpert_baselines.MaxNetMIL, model.init_args.class_weighted: false, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null, model.init_args.encoder.compile: false,
    model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k, model.init_args.encoder.neck_dropout: 0.3,
    model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained, model.init_args.level: embedding, model.init_args.lr: 0.0001,
    model.init_args.min_lr: 1.0e-06, model.init_args.weight_decay: 1.0e-05}
  MeanNetMIL: {model.class_path: anomexpert_baselines.MeanNetMIL, model.init_args.class_weighted: false, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null, model.init_args.encoder.compile: false,
    model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k, model.init_args.encoder.neck_dropout: 0.3,
    model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained, model.init_args.lr: 0.0001, model.init_args.min_lr: 1.0e-06,
    model.init_args.weight_decay: 1.0e-05}
  SAMIL: {model.class_path: anomexpert_baselines.SAMIL, model.init_args.attention_loss_weight: 15.0, model.init_args.class_weighted: false, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null,
    model.init_args.encoder.compile: false, model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k,
    model.init_args.encoder.neck_dropout: 0.3, model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained,
    model.init_args.lr: 0.0001, model.init_args.min_lr: 1.0e-06, model.init_args.relevance_temperature: 0.1, model.init_args.relevant_planes: null, model.init_args.supervised_attention: false, model.init_args.weight_decay: 1.0e-05}
  TransMIL: {model.class_path: anomexpert_baselines.TransMIL, model.init_args.class_weighted: false, model.init_args.encoder.architecture: null, model.init_args.encoder.chunk_size: null, model.init_args.encoder.compile: false,
    model.init_args.encoder.frozen: false, model.init_args.encoder.image_size: 224, model.init_args.encoder.mean: null, model.init_args.encoder.name: resnet18.a1_in1k, model.init_args.encoder.neck_dropout: 0.3,
    model.init_args.encoder.neck_width: 256, model.init_args.encoder.std: null, model.init_args.encoder.train_from: null, model.init_args.encoder.weights: pretrained, model.init_args.lr: 0.0001, model.init_args.min_lr: 1.0e-06,
    model.init_args.weight_decay: 1.0e-05}
presets:
  bus-uclm.yaml:
    data:
      sheet:
        case_pattern: ^([A-Z]{4})_
        image_folder: images
        label_precedence: [malignant, not malignant]
        rename_labels: {Benign: not malignant, Malignant: malignant, Normal: not malignant}
        same_patient: {CHCO: CHVI}
  demo.yaml:
    data:
      augmentation: {brightness: 0.1, contrast: 0.1, min_crop_area: 0.9, zoom: 0.1}
      source: phantom
    model:
      init_args:
        encoder: {image_size: 96, name: resnet18.a1_in1k, train_from: layer4}
        lr: 0.001
    trainer: {max_epochs: 7}
  fast.yaml:
    data:
      augmentation: {brightness: 0.1, contrast: 0.1, min_crop_area: 0.9, zoom: 0.1}
    model:
      init_args:
        encoder: {image_size: 96, name: resnet18.a1_in1k, train_from: layer4}
        lr: 0.001
    trainer: {max_epochs: 8}
  frozen.yaml:
    data: {augment: false}
    model:
      init_args:
        encoder: {frozen: true, image_size: 224, name: resnet18.a1_in1k}
        lr: 0.001
    trainer: {max_epochs: 30}
  paper-vit-small.yaml:
    data: {augment: true, batch_size: 8, max_train_images: 25, num_workers: 4}
    model:
      init_args:
        encoder: {image_size: 224, name: vit_small_patch16_224.augreg_in21k_ft_in1k}
        lr: 0.0001
        min_lr: 1.0e-06
        weight_decay: 1.0e-05
    patience: 20
    trainer: {max_epochs: 60}
  paper-vit-tiny.yaml:
    data: {augment: true, batch_size: 8, max_train_images: 25, num_workers: 4}
    model:
      init_args:
        encoder: {image_size: 224, name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
        lr: 0.0001
        min_lr: 1.0e-06
        weight_decay: 1.0e-05
    patience: 20
    trainer: {max_epochs: 60}
  studies/ablation-plus.yaml:
    base: frozen
    reference: AnomExpertPlus
    seeds: [0, 1, 2, 3, 4]
    settings: {model: AnomExpertPlus}
    variants:
      AnomExpertPlus: {}
      dense selection: {model.top_k: 30}
      no findings: {model.findings: false}
      no image loss: {model.image_loss_weight: 0}
      no jitter: {model.jitter: 0}
      no presence: {model.presence: false}
  studies/ablation.yaml:
    base: frozen
    reference: AnomExpert
    seeds: [0, 1, 2, 3, 4]
    variants:
      AnomExpert: {}
      dense selection: {model.sparse_selection: false}
      no bias: {model.selection_bias: false}
      no prototype loss: {model.prototype_loss_weight: 0}
      softmax for Sinkhorn: {model.sinkhorn: false}
  studies/comparison.yaml:
    base: frozen
    reference: AnomExpert
    seeds: [0, 1, 2, 3, 4]
    variants:
      AAclsMIL: {model: AAclsMIL}
      AdditiveMIL: {model: AdditiveMIL}
      AnomExpert: {model: AnomExpert}
      AnomExpertPlus: {model: AnomExpertPlus}
      AttentionMIL: {model: AttentionMIL}
      DSMIL: {model: DSMIL}
      Mamba2MIL: {model: Mamba2MIL}
      MaxNetMIL: {model: MaxNetMIL}
      MeanNetMIL: {model: MeanNetMIL}
      SAMIL: {model: SAMIL}
      TransMIL: {model: TransMIL}
  studies/paper-comparison.yaml:
    base: paper-vit-small
    reference: AnomExpert ViT-small
    seeds: [0, 1, 2, 3, 4]
    variants:
      AAclsMIL: {model: AAclsMIL, model.encoder.name: resnet18.a1_in1k, model.text_encoder: google-bert/bert-base-uncased, model.text_pooling: max_token_id}
      AdditiveMIL: {model: AdditiveMIL, model.encoder.name: resnet18.a1_in1k}
      AnomExpert ViT-small: {}
      AnomExpert ViT-tiny: {model.encoder.name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
      AttentionMIL: {model: AttentionMIL, model.encoder.name: resnet18.a1_in1k}
      DSMIL: {model: DSMIL, model.encoder.name: resnet50.a1_in1k}
      Mamba2MIL: {model: Mamba2MIL, model.encoder.name: resnet50.a1_in1k}
      MaxNetMIL: {model: MaxNetMIL, model.encoder.name: resnet34.a1_in1k}
      MeanNetMIL: {model: MeanNetMIL, model.encoder.name: resnet50.a1_in1k}
      SAMIL: {model: SAMIL, model.encoder.name: resnet50.a1_in1k}
      TransMIL: {model: TransMIL, model.encoder.name: resnet50.a1_in1k}
  studies/sensitivity.yaml:
    base: frozen
    seeds: [0, 1, 2, 3, 4]
    settings: {evaluate_test: false}
    sweep:
      model.num_prototypes: [10, 20, 30, 40, 50]
      model.prototype_loss_weight: [0.01, 0.05, 0.1, 0.5, 1]
      model.top_k: [1, 2, 4, 6, 8]
    variants:
      AnomExpert: {}
