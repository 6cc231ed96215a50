import numpy as np
import pytest
import torch
from reservoirpy.nodes import Reservoir as Reference

from vidrift.nn.reservoir import Reservoir

STEPS = torch.rand(3, 12, 8, generator=torch.Generator().manual_seed(0))
LENGTHS = torch.tensor([12, 7, 1])


@pytest.mark.parametrize(
    ("activation", "leak", "glorot"), [("tanh", 0.3, False), ("relu", 1.0, True)]
)
def test_states_equal_reservoirpy_given_the_same_weights(activation, leak, glorot):
    reservoir = Reservoir(8, 30, activation=activation, leak=leak, glorot=glorot)
    weights = {"W": reservoir.w.double().numpy(), "Win": reservoir.w_in.double().numpy()}
    for states, steps, length in zip(reservoir(STEPS, LENGTHS), STEPS, LENGTHS, strict=True):
        inputs = steps[:length] if glorot else torch.nn.functional.normalize(steps[:length])
        reference = Reference(
            **weights, bias=reservoir.bias.numpy(), lr=leak, activation=activation
        )
        np.testing.assert_allclose(states[:length], reference.run(inputs.numpy()), atol=1e-5)


def test_summary_averages_inputs_and_states_over_the_interval():
    reservoir = Reservoir(8, 10, washout=4, interval=(0.25, 0.75))
    concatenated = torch.cat([STEPS, reservoir(STEPS, LENGTHS)], 2)
    expected = torch.stack([concatenated[0, 4:9].mean(0), concatenated[1, 4], concatenated[2, 0]])
    torch.testing.assert_close(reservoir.compute_summary(STEPS, LENGTHS), expected)


def test_bidirectional_states_of_a_palindrome_are_symmetric():
    reservoir = Reservoir(8, 10, bidirectional=True)
    padded = torch.cat([STEPS[:1], STEPS[:1].flip(1), STEPS[1:2]], 1)
    forward, backward = reservoir(padded, torch.tensor([24]))[0, :24].chunk(2, 1)
    torch.testing.assert_close(forward, backward.flip(0))
    summary = reservoir.compute_summary(padded, torch.tensor([24]))[0]
    torch.testing.assert_close(summary[8:], torch.cat([forward, backward], 1).mean(0))


@pytest.mark.parametrize("sparsity", [0.0, 0.9])
def test_weights_have_the_requested_spectral_radius_and_sparsity(sparsity):
    weights = Reservoir(4, 200, spectral_radius=0.8, sparsity=sparsity).w.numpy()
    assert np.abs(np.linalg.eigvals(weights)).max() == pytest.approx(0.8, rel=1e-4)
    assert (weights == 0).mean() == pytest.approx(sparsity, abs=0.01)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_default_states_are_bounded_and_invariant_to_input_scale(activation):
    reservoir = Reservoir(8, 100, activation=activation)
    steps = STEPS[:1].repeat(1, 300, 1)
    states = reservoir(steps)
    assert states.abs().max() < 20
    torch.testing.assert_close(reservoir(steps * 1e4), states, atol=1e-4, rtol=1e-4)


def test_summary_passes_gradcheck():
    reservoir = Reservoir(8, 5, leak=0.5, bidirectional=True).double()
    steps = STEPS[:2, :4].double().requires_grad_()
    assert torch.autograd.gradcheck(reservoir.compute_summary, (steps, torch.tensor([4, 2])))


def test_a_large_ring_has_the_requested_radius_and_equals_the_dense_recurrence(monkeypatch):
    monkeypatch.setattr("vidrift.nn.reservoir.MAX_DENSE_UNITS", 16)
    reservoir, steps = Reservoir(8, 40), torch.randn(2, 5, 8)
    assert reservoir.w.count_nonzero() == 40 * 40 / 4
    assert np.abs(np.linalg.eigvals(reservoir.w.double())).max() == pytest.approx(0.9, rel=1e-4)
    for w in (reservoir.w, torch.randn(40, 40) / 8):  # a stored head's W may be dense
        reservoir.w, state = w, torch.zeros(2, 40)
        for projected in reservoir.project_inputs(steps).unbind(1):
            state = torch.tanh(projected + state @ w.T)
        torch.testing.assert_close(reservoir(steps)[:, -1], state)
