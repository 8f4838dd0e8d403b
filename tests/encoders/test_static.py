"""Static encoders, against Model2Vec and sentence-transformers."""

import copy
import json
import shutil
import subprocess
import sys

import model2vec
import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.support import SMALL_STATIC, STATIC, WORDS, cosines, topic_graph
from touchup_pipeline import finetune, load_encoder
from touchup_pipeline.encoders import hub, static_model
from touchup_pipeline.encoders.hub import model_folder
from touchup_pipeline.encoders.static_files import load_static_model
from touchup_pipeline.errors import EncoderError

TEXTS, EDGES, _ = topic_graph()
PROBES = ["Tiger", "naïve [SEP] kite 🙂", "river engine " * 400, "กขค", "", "x" * 9_000, *TEXTS[:9]]


def assert_same_vectors(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=1e-4)


def test_the_default_model_gives_the_vectors_of_model2vec():
    expected = model2vec.StaticModel.from_pretrained(model_folder(STATIC)).encode(PROBES)
    encoder = load_encoder(STATIC)
    assert_same_vectors(encoder.encode(PROBES), expected)
    assert_same_vectors(encoder.get_model().encode(PROBES), expected)
    assert_same_vectors(copy.deepcopy(encoder).encode(PROBES), expected)
    assert encoder.encode([]).shape == (0, 256)


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_a_quantized_model2vec_model_keeps_its_mapping_weights_and_length(dtype, tmp_path):
    rng = np.random.default_rng(0)
    tokenizer = tokenizers.Tokenizer.from_file(str(SMALL_STATIC / "tokenizer.json"))
    size = tokenizer.get_vocab_size()
    reference = model2vec.StaticModel(
        rng.integers(-9, 9, (50, 8)).astype(dtype),
        tokenizer,
        {"model_type": "model2vec"},
        weights=rng.random(size, np.float32),
        token_mapping=rng.integers(50, size=size),
        max_length=5,
    )
    reference.save_pretrained(tmp_path)
    actual = load_encoder(tmp_path).encode(PROBES)
    np.testing.assert_allclose(actual, reference.encode(PROBES), atol=5e-3)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_static_embedding_gives_the_vectors_of_sentence_transformers(normalize, tmp_path):
    tokenizer = tokenizers.Tokenizer.from_file(str(SMALL_STATIC / "tokenizer.json"))
    steps = [modules.StaticEmbedding(tokenizer, embedding_dim=8)]
    steps += [modules.Normalize()] if normalize else []
    reference = SentenceTransformer(modules=steps, prompts={"q": "find "}, default_prompt_name="q")
    reference.save(str(tmp_path / "source"))
    encoder, expected = load_encoder(tmp_path / "source"), reference.encode(PROBES)
    assert_same_vectors(encoder.encode(PROBES), expected)
    assert_same_vectors(encoder.get_model().encode(PROBES), expected)
    encoder.save(tmp_path / "saved")
    assert_same_vectors(SentenceTransformer(str(tmp_path / "saved")).encode(PROBES), expected)
    assert_same_vectors(load_encoder(tmp_path / "saved").encode(PROBES), expected)


def test_a_static_embedding_in_a_subdirectory_is_downloaded_and_loaded(tmp_path):
    module = {"type": "sentence_transformers.models.StaticEmbedding", "path": "0_StaticEmbedding"}
    (tmp_path / "modules.json").write_text(json.dumps([module]))
    shutil.copytree(SMALL_STATIC, tmp_path / module["path"])
    actual, expected = (load_encoder(model).encode(TEXTS) for model in (tmp_path, SMALL_STATIC))
    assert cosines(actual, expected).min() > 0.9999
    files = ["modules.json", "0_StaticEmbedding/model.safetensors"]
    assert hub._needed([*files, "onnx/model.onnx"]) == files


def test_both_libraries_load_an_encoder_finetuned_without_bigrams(tmp_path):
    encoder = finetune(TEXTS, EDGES, SMALL_STATIC, max_bigrams=0)
    encoder.save(tmp_path)
    texts = ["naïve kite 🙂", "a 7 b " * 400, *TEXTS]
    expected = encoder.encode(texts)
    assert np.abs(expected - load_encoder(SMALL_STATIC).encode(texts)).max() > 0.1
    assert_same_vectors(model2vec.StaticModel.from_pretrained(tmp_path).encode(texts), expected)
    assert_same_vectors(SentenceTransformer(str(tmp_path)).encode(texts), expected)


def test_an_extended_encoder_loads_in_touchup_alone_and_without_torch(tmp_path):
    texts = [f"{text} {WORDS[node % 3]} {WORDS[node % 5]}" for node, text in enumerate(TEXTS)]
    encoder = finetune(texts, EDGES, SMALL_STATIC)
    encoder.save(tmp_path)
    assert len(encoder.get_model().bigrams) >= 15
    np.testing.assert_array_equal(load_encoder(tmp_path).encode(texts), encoder.encode(texts))
    for load_model in (model2vec.StaticModel.from_pretrained, SentenceTransformer):
        with pytest.raises((ValueError, OSError)):
            load_model(str(tmp_path))
    script = f"""
import json, pathlib, sys
sys.modules.update(torch=None, onnxruntime=None, transformers=None)
from touchup_pipeline.serving.query_encoder import open_query_encoder
encoder = open_query_encoder(None, pathlib.Path({str(tmp_path)!r}))
print(json.dumps(encoder.encode({texts[:3]!r}).tolist()))
"""
    output = subprocess.check_output([sys.executable, "-c", script])
    assert_same_vectors(json.loads(output), encoder.encode(texts[:3]))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(WORDS[:4]), max_size=12), min_size=1, max_size=7))
def test_extended_features_follow_their_formula(documents):
    base = load_static_model(SMALL_STATIC)
    apple, river, engine = map(base.tokenizer.token_to_id, WORDS[:3])
    pairs = sorted([(apple, river), (river, apple), (engine, engine)])
    model = base.with_bigrams(np.array([a * base.token_count + b for a, b in pairs]))
    expected = np.zeros((len(documents), len(model.table)))
    for row, words in zip(expected, documents, strict=True):
        ids = list(map(base.tokenizer.token_to_id, words))
        for position, token in enumerate(ids):
            row[token] += (1 + position / 8) ** -0.5
            if (pair := tuple(ids[position : position + 2])) in pairs:
                row[base.token_count + pairs.index(pair)] += (1 + position / 8) ** -0.5
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(static_model, "TEXTS_PER_CHUNK", 3)
        features = model.build_features(list(map(" ".join, documents)))
    np.testing.assert_allclose(features.toarray(), np.sqrt(expected), rtol=1e-5)


def test_an_unsupported_or_damaged_model_raises_encoder_error(tmp_path):
    directory = shutil.copytree(SMALL_STATIC, tmp_path / "model")
    kinds = [f"sentence_transformers.models.{kind}" for kind in ("StaticEmbedding", "Dense")]
    (directory / "modules.json").write_text(json.dumps([{"type": k, "path": ""} for k in kinds]))
    with pytest.raises(EncoderError, match="followed only by Normalize"):
        load_encoder(directory)
    (directory / "modules.json").unlink()
    (directory / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(EncoderError, match="does not load as a static encoder"):
        load_encoder(directory)
