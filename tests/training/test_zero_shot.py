import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import vidrift
from tests.synthetic import write_labelled_cache, write_noise_video
from tests.tiny_models import save_tiny_model
from vidrift.cache.class_embeddings import write_class_embeddings
from vidrift.errors import VidriftError
from vidrift.training import cross_validate


@torch.no_grad()
def test_baseline_row_uses_no_label_and_needs_no_text_encoder(tmp_path):
    cache = write_labelled_cache(tmp_path)
    with pytest.raises(VidriftError, match="backbone with a text encoder"):
        cross_validate(cache, "zero-shot")
    # Class k has larger channels k, k + 3, ... The names of two classes are swapped.
    vectors = np.eye(3)[np.arange(4, 16) % 3].T[[0, 2, 1]]
    write_class_embeddings(cache.directory, {f"c{k}": vectors[k] for k in range(3)})
    evaluation = cross_validate(cache, "mean").evaluation
    assert [result.head for result in evaluation.results] == ["mean", "zero-shot"]
    assert evaluation.results[1].per_class == [1, 0, 0]
    script = (
        f"import sys, vidrift; vidrift.train({str(cache.path)!r}, 'zero-shot', out='run');"
        "assert 'transformers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)
    model = vidrift.load_model(tmp_path / "run")
    assert [prediction.label for prediction in model.predict(cache)[:3]] == ["c0", "c2", "c1"]
    steps = torch.from_numpy(cache["c0/0.mp4"])[None]
    logits = model.head.module()(steps, torch.tensor([steps.shape[1]]))
    np.testing.assert_allclose(logits, model.head.compute_logits(steps.numpy()), rtol=1e-4)

    write_class_embeddings(cache.directory, {"c0": vectors[0]})
    evaluation = cross_validate(cache, "mean").evaluation
    assert len(evaluation.results) == 1
    assert "without the class name(s) c1, c2" in evaluation.notes[-1]


@torch.no_grad()
def test_class_names_alone_predict_and_search_as_the_model_does(tmp_path):
    from transformers import AutoTokenizer

    name, model, _ = save_tiny_model("clip", tmp_path / "model")
    for index in range(2):
        write_noise_video(tmp_path / f"videos/{['JumpRope', 'walk'][index]}/{index}.mp4", index)
    cache = vidrift.extract(tmp_path / "videos", tmp_path / "features", name, frames=1)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    tokens = tokenizer(["", "jump rope", "walk"], padding=True, return_tensors="pt")
    texts = F.normalize(model.get_text_features(**tokens).pooler_output)
    stored = json.loads((cache.path / "class_embeddings.json").read_text())
    np.testing.assert_allclose(
        [stored["JumpRope"], stored["walk"]], texts[1:] - texts[0], atol=1e-5
    )

    videos = F.normalize(torch.from_numpy(np.concatenate(list(cache.values()))))
    zero_shot = vidrift.load_model("zero-shot:jump_rope, walk", cache=tmp_path / "features")
    probabilities = [prediction.scores["walk"] for prediction in zero_shot.predict(cache)]
    assert probabilities == pytest.approx((100 * videos @ texts[1:].T).softmax(1)[:, 1], abs=1e-3)
    assert zero_shot.predict(write_noise_video(tmp_path / "new.mp4", 5)).label in zero_shot.classes
    expected = videos @ F.normalize(texts[2] - texts[0], dim=0)
    scores = {result.video: result.score for result in vidrift.search(cache, text="Walk")}
    assert scores == pytest.approx(dict(zip(cache, expected.tolist(), strict=True)), abs=0.01)
    assert len(vidrift.search(cache, text="walk", example="walk/1.mp4")) == 2
    with pytest.raises(VidriftError, match="two or more distinct class names"):
        vidrift.load_model("zero-shot:walk,walk")
