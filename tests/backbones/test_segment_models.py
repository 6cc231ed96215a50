"""Segment backbones load checkpoints that these tests write. Nothing is downloaded."""

from urllib.error import URLError

import pytest
import torch
import torchvision
from torch import fx, nn
from torchvision.models import get_model, get_model_weights, list_models, video

from vidrift.backbones import BACKBONES, load_backbone, timm_models
from vidrift.backbones.optimization.fusion import FusedConv
from vidrift.backbones.optimization.optimizer import BackboneOptimizer
from vidrift.errors import VidriftError
from vidrift.extraction.recipes import make_recipe
from vidrift.hardware import has_onednn
from vidrift.nn.i3d import build_i3d
from vidrift.nn.resnet3d import build_resnet3d


def load_by_name(name, file=None, **options):
    return load_backbone(make_recipe(backbone=name, weights=file, **options), file)


def initialize_weights(network):
    """Use variance-preserving weights, and batch norms that are not identities."""
    torch.manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            nn.init.normal_(module.weight, std=(1.5 / module.weight[0].numel()) ** 0.5)
        elif hasattr(module, "running_var"):
            for tensor, center in ((module.weight, 1), (module.running_var, 1), (module.bias, 0)):
                nn.init.uniform_(tensor, center - 0.2, center + 0.2)
            nn.init.normal_(module.running_mean, std=0.1)
    return network.eval()


@pytest.fixture(autouse=True)
def disable_downloads(monkeypatch, tmp_path):
    def raise_url_error(*_, **__):
        raise URLError("no connection")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", raise_url_error)
    monkeypatch.setattr(timm_models.timm, "create_model", raise_url_error)
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def networks():
    return {
        "i3d": initialize_weights(build_i3d()),
        "resnet50": initialize_weights(torchvision.models.resnet50()),
        "r3d_18": initialize_weights(video.r3d_18()),
    }


@pytest.fixture(scope="module")
def weights_files(networks, tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    for name, network in networks.items():
        torch.save(network.state_dict(), directory / name)
    return {name: directory / name for name in networks}


@pytest.mark.parametrize(
    ("prefix", "has_counters", "classes"), [("", False, 400), ("module.", True, 157)]
)
def test_i3d_loads_common_checkpoint_layouts(networks, tmp_path, prefix, has_counters, classes):
    state = networks["i3d"].state_dict() | {
        "logits.conv3d.weight": torch.zeros(classes, 1024, 1, 1, 1),
        "logits.conv3d.bias": torch.zeros(classes),
    }
    state = {prefix + k: v for k, v in state.items() if has_counters or "num_batches" not in k}
    torch.save(state, tmp_path / "rgb.pt", _use_new_zipfile_serialization=has_counters)
    backbone = load_by_name("i3d", tmp_path / "rgb.pt")
    pixels = torch.randint(256, (1, 5, 40, 40, 3), dtype=torch.uint8)
    expected = networks["i3d"](pixels.movedim(-1, 1).float() * 2 / 255 - 1).mean((2, 3, 4))
    torch.testing.assert_close(backbone(pixels), expected, rtol=1e-3, atol=1e-4)


def test_an_optical_flow_checkpoint_is_rejected(networks, tmp_path):
    flow = {"Conv3d_1a_7x7.conv3d.weight": torch.zeros(64, 2, 7, 7, 7)}
    torch.save(networks["i3d"].state_dict() | flow, tmp_path / "flow.pt")
    with pytest.raises(VidriftError, match=r"i3d.*mismatched tensors: Conv3d_1a_7x7"):
        load_by_name("i3d", tmp_path / "flow.pt")


@pytest.mark.parametrize("name", ["resnet50-3d", "resnet50-nl"])
def test_an_inflated_resnet_matches_torchvision_on_a_static_clip(networks, monkeypatch, name):
    resnet_2d = networks["resnet50"]
    monkeypatch.setattr(timm_models.timm, "create_model", lambda *_, **__: resnet_2d)
    backbone = load_by_name(name)
    assert backbone.recipe.weights == "resnet50.tv_in1k"
    image = torch.randn(1, 3, 32, 32)
    steps = backbone.trunk(image[:, :, None].expand(-1, -1, 40, -1, -1))
    stem = (
        resnet_2d.conv1,
        resnet_2d.bn1,
        resnet_2d.relu,
        nn.MaxPool2d(3, 2),
    )  # the 3D pool has no padding
    expected = nn.Sequential(
        *stem, resnet_2d.layer1, resnet_2d.layer2, resnet_2d.layer3, resnet_2d.layer4
    )(image)
    torch.testing.assert_close(steps[:, :, 10], expected, rtol=1e-3, atol=1e-3 * expected.max())


def test_non_local_weights_load_only_into_a_non_local_resnet(tmp_path):
    network = initialize_weights(build_resnet3d(50, non_local=True))
    torch.save(network.state_dict(), tmp_path / "nl.pt")
    backbone = load_by_name("resnet50-nl", tmp_path / "nl.pt", size=32)
    clip = torch.randn(1, 3, 4, 32, 32)
    torch.testing.assert_close(backbone.trunk(clip), network(clip))
    optimizer = BackboneOptimizer(backbone)
    optimized = optimizer.build_float_model(torch.device("cpu"), "fp32")
    assert torch.cosine_similarity(optimized(optimizer.probe), optimizer.expected) > 0.9999
    with pytest.raises(
        VidriftError, match=r"resnet50-3d.*unexpected tensors: layer2\.1\.non_local"
    ):
        load_by_name("resnet50-3d", tmp_path / "nl.pt")


def test_only_3d_weights_state_the_assumed_temporal_strides(tmp_path, weights_files, caplog):
    load_by_name("resnet50-3d", weights_files["resnet50"])
    assert "stride" not in caplog.text
    torch.save({"model_state_dict": build_resnet3d(50).state_dict()}, tmp_path / "i3d_r50.pt")
    load_by_name("resnet50-3d", tmp_path / "i3d_r50.pt")
    assert "assumes a temporal stride of 1 in conv1" in caplog.text


def test_resnet101_weights_load_only_into_resnet101(tmp_path, weights_files):
    state = torchvision.models.resnet101().state_dict()
    torch.save(state, tmp_path / "resnet101.pth")
    backbone = load_by_name("resnet101-nl", tmp_path / "resnet101.pth")
    kernel = backbone.trunk.layer3[22].conv1.weight
    torch.testing.assert_close(kernel[:, :, 2], state["layer3.22.conv1.weight"] / 3)
    with pytest.raises(VidriftError, match=r"unexpected tensors: layer3\.6"):
        load_by_name("resnet50-3d", tmp_path / "resnet101.pth")
    with pytest.raises(VidriftError, match=r"missing .*layer3\.6"):
        load_by_name("resnet101-3d", weights_files["resnet50"])


def test_every_torchvision_video_model_is_registered_with_its_published_size():
    for name in list_models(video):
        published = get_model_weights(name)[BACKBONES[name].weights]
        assert BACKBONES[name].takes_segments
        assert BACKBONES[name].size == published.transforms().crop_size[0]


@pytest.mark.parametrize(
    ("name", "length", "size"),
    [("r2plus1d_18", 3, 32), ("s3d", 5, 32), ("swin3d_t", 3, 32), ("mvit_v2_s", 16, 224)],
)
def test_torchvision_features_equal_the_classifier_input(monkeypatch, name, length, size):
    model = get_model(name).eval()

    def write_checkpoint(url, path, hash_prefix):
        assert hash_prefix == torch.hub.HASH_REGEX.search(url)[1]
        torch.save(model.state_dict(), path, _use_new_zipfile_serialization=name != "r2plus1d_18")

    monkeypatch.setattr(torch.hub, "download_url_to_file", write_checkpoint)
    backbone = load_by_name(name, segment_length=length, size=size)
    model.fc = model.head = model.classifier = nn.Identity()
    if name == "s3d":
        model.avgpool = nn.Identity()  # its window of 2x7x7 fits only full-size clips
    pixels = torch.randint(256, (1, length, size, size, 3), dtype=torch.uint8)
    transform = get_model_weights(name).DEFAULT.transforms(
        crop_size=(size, size), resize_size=(size,)
    )
    expected = model(transform(pixels.movedim(-1, 2)))
    features = backbone(pixels)
    assert (features - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("name", ["i3d", "resnet101-3d", "r3d_18"])
def test_unavailable_weights_raise(name):
    with pytest.raises(VidriftError, match="`weights`"):
        load_by_name(name)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("resnet50-3d", {"segment_length": 1}, "`segment_length` .* at least 2"),
        ("s3d", {"segment_length": 4}, "`segment_length` .* at least 5"),
        ("s3d", {"layer": "layer3"}, "takes no `layer`"),
        ("mvit_v1_b", {"size": 112}, "segment_length=16, size=224"),
        ("mvit_v2_s", {"grid": 7}, "grid=1"),
        ("resnet50-3d", {"layer": "res4"}, "layer1, layer2, layer3, layer4"),
    ],
)
def test_unsupported_options_raise(name, options, message):
    with pytest.raises(VidriftError, match=message):
        load_by_name(name, **options)


@pytest.mark.parametrize(
    ("name", "file", "layer", "channels"),
    [("i3d", "i3d", "Mixed_4f", 832), ("resnet50-3d", "resnet50", "layer3", 1024),
     ("r3d_18", "r3d_18", "layer2", 128)],
)  # fmt: skip
def test_layer_selects_an_earlier_feature_map(weights_files, name, file, layer, channels):
    backbone = load_by_name(name, weights_files[file], layer=layer, grid=2)
    assert backbone(torch.zeros(1, 2, 32, 32, 3)).shape == (1, channels, 2, 2)


@pytest.mark.skipif(not has_onednn(), reason="fusing needs oneDNN")
@pytest.mark.parametrize(
    ("name", "file", "convolutions"),
    [("i3d", "i3d", 57), ("resnet50-3d", "resnet50", 53), ("r3d_18", "r3d_18", 20)],
)
def test_the_optimizer_fuses_every_convolution_and_preserves_the_features(
    weights_files, name, file, convolutions
):
    backbone = load_by_name(name, weights_files[file], size=48, segment_length=5)
    pixels = torch.randint(256, (2, 5, 48, 48, 3), dtype=torch.uint8)
    expected = backbone(pixels)
    optimizer = BackboneOptimizer(backbone)
    for precision, tolerance in (("fp32", 1e-4), ("auto", 0.04)):
        optimized = optimizer.build_float_model(torch.device("cpu"), precision)
        assert isinstance(optimized.trunk, fx.GraphModule)
        module_types = [type(module) for module in optimized.modules()]
        assert module_types.count(FusedConv) == convolutions
        assert nn.BatchNorm3d not in module_types
        assert (optimized(pixels) - expected).norm() < tolerance * expected.norm()
