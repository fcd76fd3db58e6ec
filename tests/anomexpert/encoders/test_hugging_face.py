import json
from pathlib import Path

import pytest
import torch
import transformers as hf
from PIL import Image
from torch.testing import assert_close

from anomexpert import EncoderConfig, InputError, upgrade
from anomexpert.encoders import Encoder, Readout

PIXELS = torch.randint(256, (3, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()
TEXT = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
VISION = TEXT | {"patch_size": 8, "image_size": 32}
TOWERS = {"vision_config": VISION, "text_config": TEXT | {"vocab_size": 8}}
CONVNEXT = {"hidden_sizes": [4, 8], "depths": [1, 1], "num_stages": 2}


def pooled(model, images):
    return model(images).pooler_output.flatten(1)


def of_two_towers(model, images):
    return model.get_image_features(images).pooler_output


def first_token(model, images):
    return model.base_model(images).last_hidden_state[:, 0]


# The model, its processor, and its embedding as the library gives it.
LAYOUTS = {
    "clip": (
        lambda: hf.CLIPModel(hf.CLIPConfig(**TOWERS, projection_dim=6)),
        "CLIP",
        of_two_towers,
    ),
    "clip-tower": (lambda: hf.CLIPVisionModel(hf.CLIPVisionConfig(**VISION)), "CLIP", pooled),
    "clip-projected": (
        lambda: hf.CLIPVisionModelWithProjection(hf.CLIPVisionConfig(**VISION, projection_dim=6)),
        "CLIP",
        lambda model, images: model(images).image_embeds,
    ),
    "siglip": (lambda: hf.SiglipModel(hf.SiglipConfig(**TOWERS)), "Siglip", of_two_towers),
    "siglip-tower": (
        lambda: hf.SiglipVisionModel(hf.SiglipVisionConfig(**VISION)),
        "Siglip",
        pooled,
    ),
    "convnext": (lambda: hf.ConvNextModel(hf.ConvNextConfig(**CONVNEXT)), "ConvNext", pooled),
    "beit": (lambda: hf.BeitModel(hf.BeitConfig(**VISION)), "Beit", pooled),
    "vit": (lambda: hf.ViTForImageClassification(hf.ViTConfig(**VISION)), "ViT", first_token),
    "mae": (lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**VISION, mask_ratio=0.0)), "ViT", first_token),
    "swin": (
        lambda: hf.SwinModel(
            hf.SwinConfig(
                image_size=32, embed_dim=4, depths=[1, 1], num_heads=[1, 1], window_size=2
            )
        ),
        "ViT",
        pooled,
    ),
    "mobilevit": (
        lambda: hf.MobileViTModel(
            hf.MobileViTConfig(image_size=32, hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7)
        ),
        "MobileViT",
        pooled,
    ),
}


def saved_in(folder, layout, **preprocessing):
    """The model, and `PIXELS` as its own processor hands them over."""
    make, family, _ = LAYOUTS[layout]
    torch.manual_seed(0)
    model = make().eval()
    for parameter in model.parameters():  # A new LayerNorm would hide that it was skipped.
        parameter.data += 0.2 * torch.randn_like(parameter)
    processor = getattr(hf, f"{family}ImageProcessor")(**preprocessing)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    pictures = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in PIXELS]
    images = processor(pictures, do_resize=False, do_center_crop=False, return_tensors="pt")
    return model, images["pixel_values"]


def reloaded(encoder, saved):
    copy = Encoder(EncoderConfig.from_saved(json.loads(json.dumps(saved)), [], Path("model.json")))
    copy.load_state_dict(encoder.state_dict())
    return copy.eval()


def assert_every_trainable_parameter_learns(encoder):
    encoder.train()(PIXELS).sum().backward()
    assert all((p.grad is not None) == p.requires_grad for p in encoder.parameters())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_features_are_the_models_own_embedding(layout, tmp_path):
    model, images = saved_in(tmp_path, layout)
    expected = LAYOUTS[layout][2](model, images)
    encoder = Encoder(EncoderConfig(str(tmp_path), image_size=32)).eval()
    assert_close(encoder(PIXELS), expected, atol=1e-4, rtol=1e-4)

    saved = encoder.saved_config()
    assert str(tmp_path) not in json.dumps(saved)
    assert_close(reloaded(encoder, saved)(PIXELS), expected, atol=1e-4, rtol=1e-4)
    assert not any("text_model" in key for key in encoder.state_dict())
    assert_every_trainable_parameter_learns(encoder)


@pytest.mark.parametrize("flags", [{"do_normalize": False}, {"rescale_factor": 1 / 127.5}])
def test_the_processors_flags_count(flags, tmp_path):
    model, images = saved_in(tmp_path, "convnext", **flags)
    encoder = Encoder(EncoderConfig(str(tmp_path), image_size=32)).eval()
    assert_close(encoder(PIXELS), pooled(model, images), atol=1e-4, rtol=1e-4)


def test_a_folder_without_a_processor_asks_for_the_normalisation(tmp_path):
    model, images = saved_in(tmp_path, "siglip-tower")
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(InputError, match=r"set encoder\.mean"):
        Encoder(EncoderConfig(str(tmp_path), image_size=32))
    encoder = Encoder(EncoderConfig(str(tmp_path), image_size=32, mean=[0.5] * 3, std=[0.5] * 3))
    assert_close(encoder.eval()(PIXELS), pooled(model, images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("layout", "positions"), [("clip-tower", 1), ("siglip-tower", 1), ("convnext", (2, 3))]
)
def test_a_model_stored_without_a_pooling_keeps_its_mean(layout, positions, tmp_path):
    model, images = saved_in(tmp_path, layout)
    encoder = Encoder(EncoderConfig(str(tmp_path), image_size=32))
    saved = encoder.saved_config()
    first = {key: saved[key] for key in list(saved)[: list(saved).index("network")]}
    description = upgrade.description(
        {"format_version": 1, "init_args": {"encoder": first}, "calibration": None}
    )
    old = reloaded(encoder, description["init_args"]["encoder"])
    expected = model(images).last_hidden_state.mean(positions)
    assert_close(old(PIXELS), expected, atol=1e-4, rtol=1e-4)
    assert old.fingerprint() != encoder.fingerprint()
    assert old.saved_config()["pooling"] == "legacy"
    assert all(parameter.requires_grad for parameter in old.parameters())


@pytest.mark.parametrize("layout", ["clip", "vit", "mae"])
def test_a_transformers_blocks_are_read_out(layout, tmp_path):
    model, images = saved_in(tmp_path, layout)
    tower = getattr(model, "vision_model", model.base_model)
    in_order = {"noise": torch.arange(16.0).expand(3, -1)} if layout == "mae" else {}
    state = tower(images, output_hidden_states=True, **in_order).hidden_states[1]
    expected = [state[:, 0], state[:, 1:].mean(1), state[:, [6, 7, 10, 11]].mean(1)]
    readout = Readout([0], ["token", "whole", "centre"])
    encoder = Encoder(EncoderConfig(str(tmp_path), image_size=32, readout=readout)).eval()
    assert_close(encoder(PIXELS), torch.cat(expected, 1), atol=1e-4, rtol=1e-4)
    assert_every_trainable_parameter_learns(encoder)


@pytest.mark.parametrize("layout", ["convnext", "swin"])
def test_the_stages_of_a_pyramid_are_read_out(layout, tmp_path):
    model, images = saved_in(tmp_path, layout)
    output = model(images, output_hidden_states=True)
    last = output.get("reshaped_hidden_states", output.hidden_states)[-1]
    encoder = Encoder(
        EncoderConfig(str(tmp_path), image_size=32, readout=Readout([-1], ["centre"]))
    )
    assert_close(encoder.eval()(PIXELS), last[:, :, 1:3, 1:3].mean((2, 3)), atol=1e-4, rtol=1e-4)


def test_a_model_without_a_class_token_says_so(tmp_path):
    saved_in(tmp_path, "siglip")
    with pytest.raises(InputError, match="no class token"):
        Encoder(EncoderConfig(str(tmp_path), image_size=32, readout=Readout([-1], ["token"])))
