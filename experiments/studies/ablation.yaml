# AnomExpert without each of its four parts.
reference: AnomExpert
settings:
  model: AnomExpert
variants:
  AnomExpert: {}
  no prototype loss: {model.prototype_loss_weight: 0}
  softmax for Sinkhorn: {model.sinkhorn: false}
  dense selection: {model.sparse_selection: false}
  no bias: {model.selection_bias: false}
