data:
  augment: false
  batch_size: 4
  source: /tmp/anomexpert-release/exams.csv
model:
  init_args:
    encoder:
      architecture:
        attention_probs_dropout_prob: 0.0
        encoder_stride: 16
        hidden_act: gelu
        hidden_dropout_prob: 0.0
        hidden_size: 8
        image_size: 16
        initializer_range: 0.3
        intermediate_size: 8
        layer_norm_eps: 1.0e-12
        model_type: vit
        num_attention_heads: 1
        num_channels: 3
        num_hidden_layers: 1
        patch_size: 8
        pooler_act: tanh
        pooler_output_size: 8
        qkv_bias: true
        transformers_version: 5.27.1
      frozen: true
      image_size: 16
      name: tiny-vit
      neck_width: 8
      weights: random
    lr: 0.01
trainer:
  max_epochs: 6
wandb:
  mode: disabled
