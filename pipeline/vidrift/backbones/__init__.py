"""Pretrained networks: their registry, loaders and inference optimizations."""

from vidrift.backbones.registry import BACKBONES, find_backbone, load_backbone, register_backbone

__all__ = ["BACKBONES", "find_backbone", "load_backbone", "register_backbone"]
