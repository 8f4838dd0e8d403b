import io

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from tests.encoders import tiny
from tests.encoders.tiny import EDGES, TEXTS, assert_close
from tests.support import cosines, picture
from touchup_pipeline import finetune, load_encoder
from touchup_pipeline.encoders.layout import write_metadata
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.runtime.device import ComputeSettings
from touchup_pipeline.stages.revisions import model_fingerprint
from touchup_pipeline.storage.fingerprint import folder_fingerprint

FILES = [picture(seed, (50 * seed, 90, 200 - 40 * seed)) for seed in range(5)]
ITEMS = {"text": TEXTS, "image": FILES}


def opened(folder, **settings):
    device = ComputeSettings(precision="fp32").resolve()
    return open_encoder(EncoderSettings(str(folder), **settings), device)


def pixels(folder):
    images = [Image.open(io.BytesIO(file)) for file in FILES]
    return AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")


@torch.no_grad()
def in_transformers(folder, modality):
    model = transformers.AutoModel.from_pretrained(folder)
    if modality == "image":
        return model.get_image_features(**pixels(folder)).pooler_output.numpy()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(TEXTS, padding="max_length", truncation=True, return_tensors="pt")
    return model.get_text_features(**inputs).pooler_output.numpy()


@pytest.mark.parametrize("lora_rank", [None, 2])
@pytest.mark.parametrize("modality", ["text", "image"])
@pytest.mark.parametrize("family", ["clip", "siglip"])
def test_vectors_are_the_models_own_before_and_after_finetuning(
    family, modality, lora_rank, tmp_path
):
    folder, items = tiny.clip(tmp_path / "model", family), ITEMS[modality]
    encoder, before = opened(folder, modality=modality), in_transformers(folder, modality)
    assert_close(encoder.encode(items), before)
    assert_close(encoder.encode(items[1:2]), before[1:2])
    assert cosines(load_encoder(folder, modality=modality).encode(items), before).min() > 0.999
    finetune(items, EDGES, encoder, epochs=20, lora_rank=lora_rank, checkpoint="last")
    encoder.save(saved := tmp_path / "saved")
    after = encoder.encode(items)
    assert not np.allclose(after, before, atol=1e-3)
    assert_close(in_transformers(saved, modality), after)
    assert_close(opened(saved).encode(items), after)


def test_one_clip_reads_both_and_keeps_its_prompt_and_length(tmp_path):
    folder, items = tiny.clip(tmp_path / "model"), list(zip(TEXTS, FILES, strict=True))
    encoder = opened(folder, modality="both", image_model=str(folder), prompt="a ", max_length=8)
    finetune(items, EDGES, encoder, checkpoint="last").save(tmp_path / "saved")
    assert encoder.dimension == 24
    assert_close(opened(tmp_path / "saved").encode(items), encoder.encode(items))


@pytest.mark.parametrize(("modality", "tower"), [("text", "Text"), ("image", "Vision")])
def test_a_checkpoint_of_one_tower_keeps_its_projection(modality, tower, tmp_path):
    expected = in_transformers(tiny.clip(tmp_path), modality)
    kind = getattr(transformers, f"CLIP{tower}ModelWithProjection")
    kind.from_pretrained(tmp_path, projection_dim=12).save_pretrained(tmp_path)
    assert_close(opened(tmp_path, modality=modality).encode(ITEMS[modality]), expected)


def test_an_encoder_saved_without_the_projection_still_fits_its_embeddings(tmp_path):
    folder = tiny.clip(tmp_path / "model")
    assert model_fingerprint(folder) != folder_fingerprint(folder)
    write_metadata(folder, "image")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(folder).vision_model(**pixels(folder))
    opened(folder).save(tmp_path / "again")
    for saved in (folder, tmp_path / "again"):
        assert_close(opened(saved).encode(FILES), expected.pooler_output)
