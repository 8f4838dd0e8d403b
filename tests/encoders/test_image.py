import io

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoConfig, AutoModel
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from tests.support import TINY_BERT, cosines, picture, slow
from touchup_pipeline import finetune, load_encoder
from touchup_pipeline.encoders import decoding, image
from touchup_pipeline.encoders.decoding import decode
from touchup_pipeline.encoders.hub import model_folder
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.encoders.settings import DEFAULT_IMAGE_MODEL, EncoderSettings
from touchup_pipeline.errors import EncoderError, ImageError
from touchup_pipeline.runtime.device import ComputeSettings

FILES = [picture(seed, (60 * seed, 90, 200 - 50 * seed)) for seed in range(4)]
EDGES = [[0, 2], [1, 3]]
RED, WHITE = (255, 0, 0), (255, 255, 255)


def saved(content, kind="PNG", **options):
    content.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def opened(**settings):
    return open_encoder(EncoderSettings(**settings), ComputeSettings(precision="fp32").resolve())


def in_transformers(folder):
    inputs = AutoImageProcessor.from_pretrained(folder)(
        [Image.open(io.BytesIO(file)) for file in FILES], return_tensors="pt"
    )
    with torch.no_grad():
        output = AutoModel.from_pretrained(folder)(**inputs)
    return (output[0][:, 0] if output[0].ndim == 3 else output.pooler_output.flatten(1)).numpy()


@pytest.mark.parametrize("model", ["vit", slow(DEFAULT_IMAGE_MODEL), slow("microsoft/resnet-50")])
def test_vectors_are_those_of_transformers_before_and_after_finetuning(model, tiny_vit, tmp_path):
    folder = tiny_vit if model == "vit" else model_folder(model)
    before = in_transformers(folder)
    assert cosines(load_encoder(folder).encode(FILES), before).min() > 0.999
    encoder = load_encoder(folder, precision="fp32")
    finetune(FILES, EDGES, encoder, epochs=1, batch_size=4, checkpoint="last").save(tmp_path)
    after = encoder.encode(FILES)
    np.testing.assert_allclose(after, in_transformers(tmp_path), atol=1e-3)
    assert not np.allclose(after, before, atol=1e-3)


def test_the_image_size_is_saved_with_the_encoder(tiny_vit, tmp_path):
    encoder = opened(model=str(tiny_vit), image_size=48)
    encoder.save(tmp_path)
    assert load_encoder(tmp_path).shape == encoder.shape == (3, 48, 48)
    np.testing.assert_array_equal(opened(model=str(tmp_path)).encode(FILES), encoder.encode(FILES))


def test_an_image_may_come_in_any_form(tiny_vit, tmp_path):
    (file := tmp_path / "a.jpg").write_bytes(FILES[0])
    vectors = opened(model=str(tiny_vit)).encode(
        [FILES[0], file, str(file), Image.open(file), None, ""]
    )
    np.testing.assert_allclose(vectors[:4], vectors[[0] * 4], atol=1e-5)
    assert vectors[0].any() and not vectors[4:].any()


def test_training_decodes_no_more_often_for_more_epochs(tiny_vit, monkeypatch):
    calls = []
    monkeypatch.setattr(image, "decode", lambda file: calls.append(file) or decode(file))
    finetune(FILES, EDGES, tiny_vit, valid_edge_index=[[0], [2]], epochs=40)
    # The first embeddings, training, and the homophily of the validation edge afterwards.
    assert len(calls) == 2 * len(FILES) + 2


def test_both_copes_with_a_missing_half_and_is_saved_whole(tiny_vit, tmp_path):
    encoder = opened(model=TINY_BERT, image_model=str(tiny_vit), modality="both")
    items = [
        ("kite", FILES[0]),
        {"text": "kite"},
        (None, FILES[0]),
        ("drum", FILES[1]),
        (" ", None),
    ]
    vectors = encoder.encode(items)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1, 1, 1, 0], abs=1e-5)
    np.testing.assert_allclose(vectors[0], (vectors[1] + vectors[2]) / 2**0.5, atol=1e-5)
    finetune(items, EDGES, encoder, valid_edge_index=[[0], [2]], checkpoint="last").save(tmp_path)
    after = opened(model=str(tmp_path)).encode(items)
    np.testing.assert_array_equal(after, encoder.encode(items))
    assert cosines(after[1:3], vectors[1:3]).max() < 0.99999


def test_a_model_for_another_modality_is_named(tiny_vit):
    with pytest.raises(EncoderError, match=r"encoder\.modality to image"):
        opened(model=str(tiny_vit), modality="text")
    with pytest.raises(EncoderError, match="for text, not image"):
        opened(model=TINY_BERT, modality="image")


@pytest.mark.parametrize(
    ("file", "color"),
    [
        (saved(Image.new("L", (8, 8), 100), "JPEG"), (100, 100, 100)),
        (saved(Image.new("I;16", (8, 8), 100 * 257)), (100, 100, 100)),
        (saved(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), RED),
        (saved(Image.new("RGBA", (8, 8), (0, 0, 0, 0))), WHITE),
        (saved(Image.new("LA", (8, 8), (0, 128))), (127, 127, 127)),
        (saved(Image.new("P", (8, 8), 0), "GIF", transparency=0), WHITE),
        (saved(Image.new("RGB", (8, 8), RED), "WEBP"), RED),
        (saved(Image.new("RGB", (8, 8), RED), "JPEG", icc_profile=b"broken"), RED),
    ],
    ids=["grey", "16 bits", "cmyk", "alpha", "grey alpha", "palette", "webp", "bad profile"],
)
def test_colours_come_out_as_a_person_sees_them(file, color):
    assert decode(file).getpixel((4, 4)) == pytest.approx(color, abs=3)


def test_a_photo_is_turned_upright():
    lying, exif = Image.new("RGB", (40, 16), WHITE), Image.Exif()
    lying.paste(RED, (0, 0, 16, 16))
    exif[0x0112] = 6  # the left edge is the top
    upright = decode(saved(lying, "JPEG", exif=exif))
    assert upright.size == (16, 40) and upright.getpixel((8, 4)) == pytest.approx(RED, abs=9)


@pytest.mark.parametrize(
    ("file", "problem"),
    [
        (FILES[0][:-200], "corrupt"),
        (b"<html>", "corrupt"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "corrupt"),
        (saved(Image.new("1", (300, 300))), "too large"),
        (saved(Image.new("1", (1, 300))), "too large"),
        ("nowhere.jpg", "no such file"),
    ],
    ids=["cut", "html", "postscript", "pixels", "thin", "absent"],
)
def test_what_does_not_decode_is_named(file, problem, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 10_000)
    with pytest.raises(ImageError, match=problem):
        decode(file)


@pytest.mark.parametrize("kind", ["convnext", "resnet", "vit"])
def test_lora_adapts_vision_models(kind, tiny_vit, tmp_path):
    small = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}
    config = (
        AutoConfig.from_pretrained(tiny_vit)
        if kind == "vit"
        else AutoConfig.for_model(kind, **small, layer_scale_init_value=1.0)
    )
    AutoModel.from_config(config).save_pretrained(tmp_path)
    AutoImageProcessor.from_pretrained(tiny_vit).save_pretrained(tmp_path)
    encoder = finetune(FILES, EDGES, tmp_path, lora_rank=2, batch_size=4, checkpoint="last")
    assert not np.array_equal(encoder.encode(FILES), load_encoder(tmp_path).encode(FILES))
    assert not [name for name in encoder.network.state_dict() if "lora" in name]
