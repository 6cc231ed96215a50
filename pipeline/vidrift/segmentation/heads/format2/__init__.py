"""Prediction with the step heads of run format 2. Nothing here can be fitted."""
