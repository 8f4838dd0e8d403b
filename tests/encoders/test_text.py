import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.support import MINILM, TINY_BERT, cosines, slow
from touchup_pipeline import finetune, load_encoder
from touchup_pipeline.encoders.hub import model_folder
from touchup_pipeline.errors import EncoderError, SettingsError

TEXTS = ["A Red kite.", "", "naïve 北京 🙂", "line " * 700, "List<int> a < b", "A Red kite.", " x "]


def assert_same_in_sentence_transformers(encoder, folder):
    theirs = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(encoder.encode(TEXTS), theirs, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("model", [TINY_BERT, MINILM])
def test_hub_models_match_sentence_transformers_before_and_after_saving(model, tmp_path):
    encoder = load_encoder(model, precision="fp32")
    assert_same_in_sentence_transformers(encoder, model_folder(model))
    encoder.save(tmp_path)
    assert_same_in_sentence_transformers(encoder, tmp_path)
    assert transformers.AutoModel.from_pretrained(tmp_path).config.hidden_size == encoder.dimension
    assert not list(tmp_path.rglob("*.bin"))


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize(
    "pooling", ["cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken", ("mean", "cls")]
)
def test_own_pooling_prompt_length_and_heads_are_honoured(pooling, include_prompt, tmp_path):
    pool = modules.Pooling(128, pooling, include_prompt)
    SentenceTransformer(
        modules=[
            modules.Transformer(str(model_folder(TINY_BERT)), max_seq_length=20),
            pool,
            modules.Dense(pool.pooling_output_dimension, 16),
            modules.Normalize(),
        ],
        prompts={"query": "Find this: "},
        default_prompt_name="query",
    ).save(str(tmp_path / "theirs"), create_model_card=False)
    encoder = load_encoder(tmp_path / "theirs", precision="fp32")
    assert_same_in_sentence_transformers(encoder, tmp_path / "theirs")
    encoder.save(tmp_path / "ours")
    assert_same_in_sentence_transformers(encoder, tmp_path / "ours")


@pytest.mark.parametrize(
    "kind", ["roberta", "distilbert", "mpnet", "deberta-v2", "modernbert", "t5", "llama"]
)
def test_other_architectures_embed_and_train(kind, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder(TINY_BERT))
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.model_max_length = 64
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), hidden_size=32, num_attention_heads=2,
        num_hidden_layers=1, pad_token_id=0,
    )  # fmt: skip
    (transformers.AutoModelForCausalLM if kind == "llama" else transformers.AutoModel).from_config(
        config
    ).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert_same_in_sentence_transformers(load_encoder(tmp_path, precision="fp32"), tmp_path)
    trained = finetune(TEXTS, [[0, 2], [4, 6]], tmp_path, epochs=9, checkpoint="last")
    assert not np.allclose(trained.encode(TEXTS), load_encoder(tmp_path).encode(TEXTS))


@pytest.mark.parametrize("model", [MINILM, slow("google-bert/bert-base-uncased")])
def test_default_precision_stays_close_to_fp32(model):
    exact = load_encoder(model, precision="fp32").encode(TEXTS)
    vectors = load_encoder(model).encode(TEXTS)
    assert vectors.dtype == np.float32
    assert cosines(vectors, exact).min() > 0.999


def test_rows_keep_their_order_across_batches_and_shards():
    encoder = load_encoder(TINY_BERT, precision="fp32", max_length=32)
    alone = np.concatenate([encoder.encode([text]) for text in TEXTS])
    encoder.items_per_shard, encoder.tokens_per_batch = 3, 20
    np.testing.assert_allclose(encoder.encode(TEXTS), alone, atol=1e-5)
    assert encoder.encode([]).shape == (0, 128)


def test_bin_weights_load(tmp_path):
    shutil.copytree(model_folder(TINY_BERT), tmp_path, dirs_exist_ok=True)
    weights = transformers.AutoModel.from_pretrained(tmp_path).state_dict()
    expected = load_encoder(tmp_path).encode(TEXTS)
    torch.save(weights, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    np.testing.assert_array_equal(load_encoder(tmp_path).encode(TEXTS), expected)


def test_a_models_own_code_is_never_run(tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(EncoderError, match="custom code"):
        load_encoder(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_mistakes_are_named(tmp_path):
    with pytest.raises(EncoderError, match=r"no config\.json"):
        load_encoder(tmp_path)
    with pytest.raises(EncoderError, match="not a folder"):
        load_encoder(tmp_path / "missing")
    transformers.AutoModel.from_pretrained(model_folder(TINY_BERT)).save_pretrained(tmp_path)
    with pytest.raises(EncoderError, match="tokenizer"):
        load_encoder(tmp_path)
    with pytest.raises(SettingsError, match="at most 512 tokens"):
        load_encoder(TINY_BERT, max_length=600)
    with pytest.raises(SettingsError, match="cuda:99, but torch"):
        load_encoder(TINY_BERT, device="cuda:99")
    with pytest.raises(TypeError, match="list of items"):
        load_encoder(TINY_BERT).encode("one text")
