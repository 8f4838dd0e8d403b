import json
import shutil
import tomllib

import numpy as np
import pytest
import sentencepiece
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.encoders import tiny
from tests.encoders.tiny import EDGES, TEXTS, assert_close
from tests.support import REPOSITORY, picture
from touchup_pipeline import finetune, load_encoder
from touchup_pipeline.errors import EncoderError


def drop_weights(folder, part):
    weights = load_file(folder / "model.safetensors")
    kept = {name: weight for name, weight in weights.items() if part not in name}
    assert len(kept) < len(weights)
    save_file(kept, folder / "model.safetensors")


@pytest.mark.parametrize(("modality", "items"), [("text", TEXTS), ("image", [picture(0)])])
def test_missing_weights_are_refused_unless_unused(modality, items, tiny_vit, tmp_path):
    if modality == "text":
        tiny.bert(tmp_path)
    else:
        shutil.copytree(tiny_vit, tmp_path, dirs_exist_ok=True)
    whole = load_encoder(tmp_path).encode(items)
    drop_weights(tmp_path, "pooler.")
    np.testing.assert_array_equal(load_encoder(tmp_path).encode(items), whole)
    drop_weights(tmp_path, "position_embeddings")
    with pytest.raises(EncoderError, match=r"lacks 1 of the weights.*position_embeddings"):
        load_encoder(tmp_path)


def test_a_config_with_more_layers_than_the_checkpoint_is_refused(tmp_path):
    tiny.update_json(tiny.bert(tmp_path) / "config.json", num_hidden_layers=2)
    with pytest.raises(EncoderError, match=r"lacks 16 .*layer\.1\."):
        load_encoder(tmp_path)


def test_transposed_bin_weights_train_as_contiguous_ones_do(tmp_path):
    plain = tiny.bert(tmp_path / "plain")
    strided = shutil.copytree(plain, tmp_path / "strided", ignore=lambda *_: ["model.safetensors"])
    weights = load_file(plain / "model.safetensors")
    torch.save(
        {name: weight.t().contiguous().t() for name, weight in weights.items()},
        strided / "pytorch_model.bin",
    )
    expected, found = (
        finetune(TEXTS, EDGES, load_encoder(folder, precision="fp32"), epochs=40, checkpoint="last")
        for folder in (plain, strided)
    )
    assert_close(found.encode(TEXTS), expected.encode(TEXTS))
    assert not np.allclose(found.encode(TEXTS), load_encoder(plain).encode(TEXTS), atol=0.05)


def test_deberta_v3_loads_from_its_sentencepiece_model_alone(tmp_path):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert any(name.startswith("sentencepiece") for name in project["dependencies"])
    (folder := tmp_path / "model").mkdir()
    file = tiny.write_pieces(
        folder / "spm.model", pad_id=0, bos_id=1, eos_id=2, unk_id=3,
        pad_piece="[PAD]", bos_piece="[CLS]", eos_piece="[SEP]", unk_piece="[UNK]",
    )  # fmt: skip
    (folder / "tokenizer_config.json").write_text(json.dumps({"vocab_type": "spm"}))
    config = transformers.DebertaV2Config(
        vocab_size=80, relative_attention=True, position_biased_input=False, position_buckets=16,
        pos_att_type=["p2c", "c2p"], share_att_key=True, norm_rel_ebd="layer_norm", **tiny.SIZES,
    )  # fmt: skip
    torch.manual_seed(0)
    (model := transformers.DebertaV2ForMaskedLM(config).eval()).save_pretrained(folder)
    pieces = sentencepiece.SentencePieceProcessor(file).encode(TEXTS)
    with torch.no_grad():
        expected = [model.deberta(torch.tensor([[1, *ids, 2]]))[0][0].mean(0) for ids in pieces]
    encoder = load_encoder(folder, precision="fp32")
    assert_close(encoder.encode(TEXTS), torch.stack(expected))
    finetune(TEXTS, EDGES, encoder, checkpoint="last").save(tmp_path / "saved")
    saved = load_encoder(tmp_path / "saved", precision="fp32")
    assert_close(saved.encode(TEXTS), encoder.encode(TEXTS))


def test_a_model_that_takes_more_than_text_is_named(tmp_path):
    config = transformers.ViltConfig(vocab_size=120, image_size=32, **tiny.SIZES)
    transformers.ViltModel(config).save_pretrained(tiny.bert(tmp_path))
    with pytest.raises(EncoderError, match="does not load as a text encoder"):
        load_encoder(tmp_path)
