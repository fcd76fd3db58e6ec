# One hyperparameter at a time. This is tuning, so the test split stays untouched.
settings:
  model: AnomExpert
  evaluate_test: false
variants:
  AnomExpert: {}
sweep:
  model.num_prototypes: [10, 20, 30, 40, 50]
  model.top_k: [1, 2, 4, 6, 8]
  model.prototype_loss_weight: [0.01, 0.05, 0.1, 0.5, 1]
