"""Leak-free splits, metrics and calibration."""
