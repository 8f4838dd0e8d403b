"""A folder gives that library's vectors, or is refused."""

import json
import shutil

import pytest
from huggingface_hub import constants
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.encoders import tiny
from tests.encoders.tiny import TEXTS, assert_close, update_json
from touchup_pipeline import load_encoder
from touchup_pipeline.encoders.layout import write_metadata
from touchup_pipeline.errors import EncoderError
from touchup_pipeline.stages.revisions import model_fingerprint
from touchup_pipeline.storage.fingerprint import folder_fingerprint

MODEL, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"


def build(backbone, folder):
    steps = [modules.Pooling(32, "cls"), modules.Dense(32, 16), modules.Normalize()]
    model = SentenceTransformer(modules=[modules.Transformer(str(backbone)), *steps])
    model.save(str(folder), create_model_card=False)
    return folder


@pytest.fixture
def folder(tmp_path):
    return build(tiny.bert(tmp_path / "bert"), tmp_path / "model")


def ours(model, **options):
    return load_encoder(model, precision="fp32", **options).encode(TEXTS)


def theirs(folder, **options):
    return SentenceTransformer(str(folder), device="cpu").encode(TEXTS, **options)


def test_truncate_dim_is_applied_and_saved(folder, tmp_path):
    assert model_fingerprint(folder) == folder_fingerprint(folder)
    whole = ours(folder)
    update_json(folder / MODEL, truncate_dim=6)
    assert model_fingerprint(folder) != folder_fingerprint(folder)
    load_encoder(folder).save(saved := tmp_path / "saved")
    for vectors in (ours(folder), ours(saved), theirs(saved)):
        assert_close(vectors, theirs(folder))
    write_metadata(saved, "text")  # as releases that passed over truncate_dim saved it
    assert_close(ours(saved), whole)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_a_prompt_replaces_the_models_own_and_is_saved(include_prompt, folder, tmp_path):
    update_json(folder / MODEL, prompts={"query": "find: "}, default_prompt_name="query")
    update_json(
        folder / "1_Pooling/config.json", pooling_mode="mean", include_prompt=include_prompt
    )
    load_encoder(folder, prompt="query: ").save(saved := tmp_path / "saved")
    for vectors in (ours(folder, prompt="query: "), ours(saved), theirs(saved)):
        assert_close(vectors, theirs(folder, prompt="query: "))
    assert_close(ours(folder, prompt=""), theirs(folder, prompt=""))


def test_an_early_name_of_the_settings_file_is_read(folder):
    (folder / TRANSFORMER).unlink()
    update_json(folder / "sentence_roberta_config.json", max_seq_length=5)
    assert_close(ours(folder), theirs(folder))


def test_a_chat_template_is_refused(tmp_path):
    backbone = tiny.bert(tmp_path / "bert")
    (backbone / "chat_template.jinja").write_text("user: {{ messages[0].content }}")
    with pytest.raises(EncoderError, match="chat template"):
        load_encoder(build(backbone, tmp_path / "model"))


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        (TRANSFORMER, "processing_kwargs", {"text": {"add_special_tokens": False}}),
        (TRANSFORMER, "tokenizer_args", {"truncation_side": "left"}),
        (TRANSFORMER, "config_kwargs", {"hidden_act": "relu"}),
        (TRANSFORMER, "transformer_task", "fill-mask"),
        (TRANSFORMER, "from_a_later_release", 1),
        (MODEL, "model_type", "SparseEncoder"),
        (MODEL, "from_a_later_release", 1),
        ("1_Pooling/config.json", "pooling_mode", "attention"),
        ("1_Pooling/config.json", "pooling_mode_median_tokens", True),
        ("2_Dense/config.json", "module_input_name", "token_embeddings"),
        ("3_Normalize/config.json", "module_output_name", "other"),
    ],
)
def test_a_setting_that_is_not_applied_is_refused(file, key, value, folder):
    update_json(folder / file, **{key: value})
    with pytest.raises(EncoderError, match=f"{file} sets {key}"):
        load_encoder(folder)


def test_a_module_of_the_models_own_is_refused(folder):
    steps = json.loads((folder / "modules.json").read_text())
    steps[1]["type"] = "custom.Pooling"
    (folder / "modules.json").write_text(json.dumps(steps))
    with pytest.raises(EncoderError, match=r"custom\.Pooling"):
        load_encoder(folder)


@pytest.mark.parametrize("file", ["1_Pooling/config.json", "2_Dense/model.safetensors"])
def test_a_folder_that_lacks_a_modules_file_is_refused(file, folder):
    (folder / file).unlink()
    with pytest.raises(EncoderError, match=file.partition("/")[0]):
        load_encoder(folder)


def test_modules_are_not_passed_over_for_images(tiny_vit, tmp_path):
    steps = [modules.Transformer(str(tiny_vit)), modules.Pooling(32, "mean")]
    SentenceTransformer(modules=steps).save(str(tmp_path), create_model_card=False)
    with pytest.raises(EncoderError, match="only to text"):
        load_encoder(tmp_path)


@pytest.mark.parametrize("file", ["modules.json", MODEL, TRANSFORMER])
def test_offline_a_snapshot_must_be_known_to_be_whole(file, folder, tmp_path, monkeypatch):
    cache, revision = tmp_path / "cache/models--shop--encoder", "a" * 40
    snapshot = shutil.copytree(folder, cache / "snapshots" / revision)
    (cache / "refs").mkdir()
    (cache / "refs/main").write_text(revision)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_close(ours("shop/encoder"), theirs(folder))
    (snapshot / file).unlink()
    with pytest.raises(EncoderError, match=f"partial: it has no {file}"):
        load_encoder("shop/encoder")
    (cache / ".no_exist" / revision).mkdir(parents=True)
    (cache / ".no_exist" / revision / file).touch()  # the hub was asked, and has none
    assert_close(ours("shop/encoder"), theirs(snapshot))
