import argparse

import numpy as np
import pytest
import torch
from torch import nn

from vidrift import VidriftError
from vidrift.backbones.weights import load_state, read_weights


def build_network():
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4))


def add_prefix(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def load_checkpoint(checkpoint, path):
    torch.save(checkpoint, path)
    load_state(network := build_network(), read_weights(path), path, "tiny")
    return network.state_dict()


@pytest.mark.parametrize("wrapper", [None, "model_state_dict", "state_dict", "net"])
@pytest.mark.parametrize(
    "prefix", ["", "_orig_mod.", "module._orig_mod.", "model._orig_mod.", "module.backbone."]
)
def test_training_checkpoints_load_with_any_wrapper_and_prefix(tmp_path, wrapper, prefix):
    network = build_network()
    checkpoint = add_prefix(prefix, network.state_dict())
    if wrapper:
        checkpoint = {
            wrapper: checkpoint,
            "optimizer_state_dict": torch.optim.Adam(network.parameters()).state_dict(),
            "loss": torch.tensor(0.5),
            "best_accuracy": np.float64(0.9),
            "args": argparse.Namespace(lr=0.1),
        }
    torch.testing.assert_close(load_checkpoint(checkpoint, tmp_path / "w.pt"), network.state_dict())


def test_ambiguous_or_foreign_checkpoints_are_errors_that_name_their_keys(tmp_path):
    state = build_network().state_dict()
    messages = {
        "several state dicts: student, teacher": {"student": state, "teacher": state},
        "several networks: q, k": add_prefix("q.", state) | add_prefix("k.", state),
        r"names such as stem\.weight, not 0\.weight": {"stem.weight": torch.ones(1)},
    }
    for message, checkpoint in messages.items():
        with pytest.raises(VidriftError, match=message):
            load_checkpoint(checkpoint, tmp_path / "w.pt")
