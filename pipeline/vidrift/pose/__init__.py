"""Pose tracks from DeepLabCut and SLEAP, and the features that are derived from them."""
