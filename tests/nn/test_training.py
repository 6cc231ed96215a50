import pytest
import torch
from torch import nn
from torch.nn import functional as F

from vidrift.errors import VidriftError
from vidrift.model_selection.target_types import CLASSES, get_target_type
from vidrift.nn.training import (
    Batch,
    TrainingConfig,
    make_batch_loss,
    set_temporary_seed,
    train_network,
)

CROSS_ENTROPY = make_batch_loss(CLASSES.compute_losses)
CPU = torch.device("cpu")


class FixedBatches(list):
    def iter_epoch(self, rng):
        return iter(self)


def make_problem():
    with set_temporary_seed(0):
        inputs, targets = torch.randn(12, 4), torch.eye(3).repeat(4, 1)
        network = nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 3))
        return network, FixedBatches([Batch((inputs,), targets, torch.ones(12))])


@pytest.mark.parametrize(
    ("name", "make_optimizer", "multi_label"),
    [
        ("sgd", lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=1e-2), False),
        ("adam", lambda p: torch.optim.Adam(p, 0.1, eps=1e-4, weight_decay=1e-2), True),
        ("adamw", lambda p: torch.optim.AdamW(p, 0.1, weight_decay=1e-2), False),
    ],
)
def test_losses_equal_those_of_a_plain_torch_loop(name, make_optimizer, multi_label):
    (network, batches), (reference, _), expected = make_problem(), make_problem(), []
    optimizer = make_optimizer(reference.parameters())
    criterion = F.binary_cross_entropy_with_logits if multi_label else F.cross_entropy
    for _ in range(5):
        optimizer.zero_grad()
        loss = criterion(reference(*batches[0].inputs), batches[0].targets)
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    config = TrainingConfig(5, name, 0.1, 1e-2, cosine=False)
    losses = train_network(
        network,
        batches,
        config,
        compute_loss=make_batch_loss(get_target_type(multi_label).compute_losses),
        device=CPU,
    )
    assert losses == pytest.approx(expected, rel=1e-4)


def test_update_is_retried_after_fp16_gradient_overflow():
    networks = []
    for precision in (torch.float32, torch.float16):
        network, batches = make_problem()
        batches[0].weights.mul_(1000)
        config = TrainingConfig(1, "sgd", 1e-3, cosine=False)
        train_network(
            network, batches, config, compute_loss=CROSS_ENTROPY, device=CPU, precision=precision
        )
        networks.append(network)
    assert (networks[0][1].weight - make_problem()[0][1].weight).abs().max() > 0.05
    torch.testing.assert_close(networks[1][1].weight, networks[0][1].weight, atol=2e-3, rtol=0)


def test_zero_lr_multiplier_freezes_only_matching_parameters():
    (network, batches), (initial, _) = make_problem(), make_problem()
    config = TrainingConfig(2, lr_multipliers={"0.": 0.0})
    train_network(network, batches, config, compute_loss=CROSS_ENTROPY, device=CPU)
    assert torch.equal(network[0].weight, initial[0].weight)
    assert not torch.equal(network[1].weight, initial[1].weight)


def test_divergence_error_suggests_a_lower_learning_rate():
    with pytest.raises(VidriftError, match=r"diverged .* learning rate below 1e"):
        train_network(
            *make_problem(), TrainingConfig(9, "sgd", 1e20), compute_loss=CROSS_ENTROPY, device=CPU
        )


def test_cosine_schedule_warms_up_linearly_then_decays_to_zero():
    rates = [
        TrainingConfig(1, learning_rate=2).get_learning_rate(progress)
        for progress in (0.05, 0.1, 0.55, 1)
    ]
    assert rates == pytest.approx([1, 2, 1, 0])
