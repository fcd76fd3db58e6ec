# AnomExpertPlus without each of its five parts.
base: frozen
seeds: [0, 1, 2, 3, 4]
reference: AnomExpertPlus
settings:
  model: AnomExpertPlus
variants:
  AnomExpertPlus: {}
  no image loss: {model.image_loss_weight: 0}
  no jitter: {model.jitter: 0}
  no presence: {model.presence: false}
  no findings: {model.findings: false}
  dense selection: {model.top_k: 30}
