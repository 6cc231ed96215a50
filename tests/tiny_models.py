"""Saves small random transformers models with their processors, as local repositories."""

import json

import torch
import transformers as hf

SIZE = 32
LAYERS = {
    "hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32,
}  # fmt: skip
VISION = {**LAYERS, "image_size": SIZE, "patch_size": 8}
TEXT = {**LAYERS, "vocab_size": 54, "max_position_embeddings": 32}
CLIP_TEXT = {**TEXT, "bos_token_id": 52, "eos_token_id": 53}
CROPPED = {"size": {"shortest_edge": 40}, "crop_size": {"height": SIZE, "width": SIZE}}
SQUASHED = {"size": {"height": SIZE, "width": SIZE}}
MIT = {
    "mit_hidden_size": 16, "mit_intermediate_size": 16, "mit_num_attention_heads": 2,
    "num_frames": 4,
}  # fmt: skip
# name: model class, configuration, processor class, processor options
MODELS = {
    "vit": ("ViTForImageClassification", VISION, "ViTImageProcessor", SQUASHED),
    "dinov2": ("Dinov2WithRegistersModel", VISION, "BitImageProcessor", CROPPED),
    "convnext": (
        "ConvNextModel", {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2},
        "ConvNextImageProcessor", {"size": {"shortest_edge": SIZE}, "crop_pct": 0.8},
    ),
    "clip": (
        "CLIPModel", {"vision_config": VISION, "text_config": CLIP_TEXT, "projection_dim": 16},
        "CLIPImageProcessor", CROPPED,
    ),
    "siglip": (
        "SiglipModel", {"vision_config": VISION, "text_config": CLIP_TEXT},
        "SiglipImageProcessor", SQUASHED,
    ),
    "xclip": (
        "XCLIPModel",
        {
            "vision_config": VISION | MIT, "text_config": CLIP_TEXT, "projection_dim": 16,
            "prompt_layers": 1, "prompt_num_attention_heads": 2,
        },
        "VideoMAEImageProcessor", CROPPED,
    ),
    "videomae": ("VideoMAEModel", VISION | {"num_frames": 4}, "VideoMAEImageProcessor", CROPPED),
    "timesformer": (
        "TimesformerModel", VISION | {"num_frames": 4}, "VideoMAEImageProcessor", CROPPED,
    ),
    "vivit": (
        "VivitModel", {**LAYERS, "image_size": SIZE, "num_frames": 4, "tubelet_size": [2, 8, 8]},
        "VivitImageProcessor", CROPPED,
    ),
    "vivit-video": (
        "VivitModel", {**LAYERS, "image_size": SIZE, "num_frames": 4, "tubelet_size": [2, 8, 8]},
        "VivitVideoProcessor", CROPPED,
    ),
    "mobilevit": (
        "MobileViTModel", {"hidden_sizes": [16] * 3, "neck_hidden_sizes": [8] * 7},
        "MobileViTImageProcessor", CROPPED,
    ),
    "vjepa2": (
        "VJEPA2Model",
        {
            "hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "crop_size": SIZE,
            "patch_size": 8, "pred_hidden_size": 24, "pred_num_hidden_layers": 1,
            "pred_num_attention_heads": 2,
        },
        "VJEPA2VideoProcessor", CROPPED,
    ),
}  # fmt: skip


def save_tiny_model(name, directory, seed=0):
    """Return the backbone's name, the model and its processor."""
    model_name, config, processor_name, options = MODELS[name]
    torch.manual_seed(seed)
    model_class = getattr(hf, model_name)
    model = model_class(model_class.config_class(**config)).eval()
    for weight in model.parameters():  # the initialization leaves some tensors at zero
        weight.data += 0.1 * torch.randn_like(weight)
    processor = getattr(hf, processor_name)(**options)
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    if "text_config" in config:
        letters = [chr(code) for code in range(ord("a"), ord("z") + 1)]
        tokens = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
        (directory / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
        (directory / "merges.txt").write_text("#version: 0.2\n")
        (directory / "tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')
    return f"hf:{directory}", model, processor
