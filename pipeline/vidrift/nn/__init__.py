"""Plain torch modules, with the padded batching and the training loop that heads use."""

from vidrift.nn.actionvlad import ActionVlad
from vidrift.nn.dataset import CacheDataset
from vidrift.nn.non_local import NonLocal
from vidrift.nn.pic import Pic, PicGlobal, PicInferred, PicOrdered, pic_cascade
from vidrift.nn.reservoir import Reservoir
from vidrift.nn.timeception import Timeception

__all__ = [
    "ActionVlad",
    "CacheDataset",
    "NonLocal",
    "Pic",
    "PicGlobal",
    "PicInferred",
    "PicOrdered",
    "Reservoir",
    "Timeception",
    "pic_cascade",
]
