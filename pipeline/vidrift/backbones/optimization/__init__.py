"""Fast inference. Other packages use only `workers.BackboneRunner`."""
