# AnomExpertPlus without each of its parts, and without each choice of the recipe.
reference: AnomExpertPlus
settings:
  model: AnomExpertPlus
variants:
  AnomExpertPlus: {}
  no image loss: {model.image_loss_weight: 0}
  no jitter: {model.jitter: 0}
  no presence: {model.presence: false}
  no findings: {model.findings: false}
  no comparing: {model.compare: false}
  no plane coordinates: {model.encoder.plane_width: 0}
  dense selection: {model.top_k: 30}
  the last stage's mean: {model.encoder.readout: null}
  no central region: {model.encoder.readout.regions: [whole, learned]}
  no learned region: {model.encoder.readout.regions: [whole, centre]}
  the shared neck: {model.encoder.neck_width: 256, model.finding_width: null}
  weight decay 1e-5: {model.weight_decay: 1.0e-5}
