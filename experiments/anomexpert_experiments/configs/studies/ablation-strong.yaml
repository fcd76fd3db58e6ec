# The strong recipe, and without each of its parts. It leaves the test split alone.
base: strong
settings:
  evaluate_test: false
seeds: [0, 1, 2]
variants:
  strong: {}
  the last stage's mean: {model.encoder.readout: null}
  no central region: {model.encoder.readout: {stages: [-3, -2], regions: [whole]}}
  the shared neck: {model.encoder.neck_width: 256, model.finding_width: null}
  weight decay 1e-5: {model.weight_decay: 1.0e-5}
