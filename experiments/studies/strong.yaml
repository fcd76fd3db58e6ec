# All eleven methods on the best frozen recipe, with the same features and the same budget.
reference: AnomExpert
variants:
  AttentionMIL: {model: AttentionMIL}
  MeanNetMIL: {model: MeanNetMIL}
  MaxNetMIL: {model: MaxNetMIL}
  TransMIL: {model: TransMIL}
  DSMIL: {model: DSMIL}
  AdditiveMIL: {model: AdditiveMIL}
  Mamba2MIL: {model: Mamba2MIL}
  SAMIL: {model: SAMIL}
  AAclsMIL: {model: AAclsMIL}
  AnomExpert: {model: AnomExpert}
  AnomExpertPlus: {model: AnomExpertPlus}
