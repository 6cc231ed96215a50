import numpy as np
import pytest
import torch

from vidrift import make_head
from vidrift.heads import auto
from vidrift.nn.motion import LAGS, ChangeStatistics


def make_motion_clips(make_motion, count=120, seed=0):
    """Return 20-step clips: a random constant plus the centered `make_motion(label, rng)`."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    motions = [make_motion(label, rng) + rng.normal(0, 0.1, (20, 12)) for label in labels]
    return [motion - motion.mean(0) + rng.normal(0, 3, 12) for motion in motions], labels


def make_trend(label, rng):
    return np.linspace(-1, 1, 20)[:: 1 - 2 * label, None] * np.linspace(0, 1, 12)


def make_oscillation(label, rng):
    return np.sin(np.arange(20)[:, None] * (0.6 + label) + rng.random() * 6) * rng.normal(size=12)


def make_correlated_noise(label, rng):
    return rng.normal(size=(20, 1)) * np.where(np.arange(12) % 2 * label, -1, 1)


@pytest.mark.parametrize("name", ["motion", "auto"])
@pytest.mark.parametrize("make_motion", [make_trend, make_oscillation, make_correlated_noise])
def test_head_classifies_motion_that_mean_pooling_cannot(name, make_motion):
    training, test = make_motion_clips(make_motion), make_motion_clips(make_motion, seed=1)
    assert make_head(name).fit(*training).score(*test) > 0.95
    assert make_head("mean").fit(*training).score(*test) < 0.65


def test_change_statistics_equal_their_definitions():
    clip = np.random.default_rng(0).normal(size=(150, 3))
    padded = torch.tensor(np.pad(clip, ((0, 9), (0, 0)))[None])
    values = ChangeStatistics(3)(padded, torch.tensor([150]))[0].numpy()
    expected = np.concatenate(
        [clip.mean(0), clip.max(0), clip.std(0), abs(np.diff(clip, axis=0)).mean(0)]
    )
    np.testing.assert_allclose(values[:12] * abs(values[:12]), expected, atol=1e-5)
    log_distances = np.log([np.square(clip[lag:] - clip[:-lag]).sum(1).mean() for lag in LAGS])
    np.testing.assert_allclose(values[19:28], log_distances[1:] - log_distances[0], atol=1e-4)


@pytest.mark.parametrize("budget", [4, 9, 16])
def test_auto_fit_count_stays_within_budget(monkeypatch, budget):
    fits = []

    def make_counting_head(name, **settings):
        head = make_head(name, **settings)
        cross_validate, fit_targets = head.cross_validate, head.fit_targets
        head.cross_validate = lambda *args: fits.extend(args[2]) or cross_validate(*args)
        head.fit_targets = lambda *args: fits.append(name) or fit_targets(*args)
        return head

    monkeypatch.setattr(auto, "make_head", make_counting_head)
    head = make_head("auto", budget=budget).fit(*make_motion_clips(make_trend, 40))
    assert budget // 4 <= len(fits) <= budget
    assert sum(head.blend_.values()) == pytest.approx(1)
