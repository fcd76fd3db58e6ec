# All eleven methods behind one frozen encoder, with the same neck and the same budget.
base: frozen
seeds: [0, 1, 2, 3, 4]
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
