# The paper's Table 1: end to end, each baseline on the backbone that its parameter count implies.
# Those of TransMIL, Mamba2MIL and SAMIL are guesses. It needs a GPU.
base: paper-vit-small
reference: AnomExpert ViT-small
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
    model: AAclsMIL
    model.encoder.name: resnet18.a1_in1k
    model.text_encoder: google-bert/bert-base-uncased
    model.text_pooling: max_token_id
  AnomExpert ViT-tiny: {model.encoder.name: vit_tiny_patch16_224.augreg_in21k_ft_in1k}
  AnomExpert ViT-small: {}
