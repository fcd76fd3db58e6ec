"""The nine MIL baselines of the AnomExpert paper."""

from anomexpert_baselines.aacls import AAclsMIL
from anomexpert_baselines.additive import AdditiveMIL
from anomexpert_baselines.attention import AttentionMIL
from anomexpert_baselines.dsmil import DSMIL
from anomexpert_baselines.mamba2mil import Mamba2MIL
from anomexpert_baselines.maxnet import MaxNetMIL
from anomexpert_baselines.meannet import MeanNetMIL
from anomexpert_baselines.samil import SAMIL
from anomexpert_baselines.transmil import TransMIL

__all__ = [
    "DSMIL",
    "SAMIL",
    "AAclsMIL",
    "AdditiveMIL",
    "AttentionMIL",
    "Mamba2MIL",
    "MaxNetMIL",
    "MeanNetMIL",
    "TransMIL",
]
