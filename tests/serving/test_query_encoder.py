import numpy as np
import pytest
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from benchmarks.gpu.models import save_text_model
from tests.encoders import tiny
from tests.support import MINILM, SMALL_BERT, slow
from touchup_pipeline import load_encoder
from touchup_pipeline.encoders.pooling import POOLINGS
from touchup_pipeline.serving import onnx_export, query_encoder
from touchup_pipeline.serving.onnx_encoder import OnnxEncoder
from touchup_pipeline.serving.query_encoder import open_query_encoder
from touchup_pipeline.storage.cache import CHECKSUM_FILE
from touchup_pipeline.storage.home import Home

TEXTS = ["Tiger", "naïve [SEP] kite 🙂", "river engine " * 400, "กขค งจฉ", "a b c d e f g " * 5]


def opened(model, folder, **options):
    """Returns the encoder for queries, once it is shown to give the encoder's own vectors."""
    encoder = load_encoder(model, precision="fp32", **options)
    encoder.save(folder / "encoder")
    found = open_query_encoder(Home(folder), folder / "encoder")
    tolerance = 1e-4 if isinstance(found, OnnxEncoder) else 0.1  # torch may use bf16
    np.testing.assert_allclose(found.encode(TEXTS), encoder.encode(TEXTS), atol=tolerance)
    return found


@pytest.mark.parametrize("model", [SMALL_BERT, slow(MINILM)])
def test_an_export_is_made_once_and_refuses_what_it_cannot_read(model, tmp_path, monkeypatch):
    opened(model, tmp_path, max_length=200)
    monkeypatch.delattr(onnx_export, "export_encoder")
    again = open_query_encoder(Home(tmp_path), tmp_path / "encoder")
    assert isinstance(again, OnnxEncoder)
    assert again.encode(["kite", "🙂🙂"]).any(1).tolist() == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("kind", onnx_export.EXPORTABLE)
def test_each_listed_architecture_is_exported(kind, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_BERT)
    folder = save_text_model(kind, tmp_path / kind, tokenizer, small=True)
    assert isinstance(opened(folder, tmp_path), OnnxEncoder)


def test_an_export_keeps_the_prompt_the_pooling_and_the_heads(tmp_path):
    pool = modules.Pooling(128, tuple(POOLINGS), include_prompt=False)
    steps = [modules.Transformer(str(SMALL_BERT), max_seq_length=20), pool]
    steps += [modules.Dense(pool.pooling_output_dimension, 16), modules.Normalize()]
    prompts = {"prompts": {"query": "Find this: "}, "default_prompt_name": "query"}
    model = SentenceTransformer(modules=steps, **prompts)
    model.save(str(tmp_path / "theirs"), create_model_card=False)
    assert isinstance(opened(tmp_path / "theirs", tmp_path), OnnxEncoder)


def test_a_trace_that_holds_for_one_length_only_is_not_used(tmp_path, monkeypatch):
    forward = onnx_export._OneText.forward
    monkeypatch.setattr(
        onnx_export._OneText,
        "forward",
        lambda self, ids: forward(self, ids[:, : int(ids.shape[1])]),
    )
    assert not isinstance(opened(SMALL_BERT, tmp_path), OnnxEncoder)
    assert [file.name for file in tmp_path.glob("cache/*/*")] == [CHECKSUM_FILE]


def test_torch_runs_clip_large_models_and_those_of_a_home_without_a_cache(tmp_path, monkeypatch):
    found = [opened(tiny.clip(tmp_path / "clip"), tmp_path, modality="text")]
    (blocked := tmp_path / "blocked").mkdir()
    (blocked / "cache").touch()
    found.append(opened(SMALL_BERT, blocked))
    monkeypatch.setattr(query_encoder, "MAX_EXPORTED_BYTES", 1_000_000)
    found.append(opened(SMALL_BERT, tmp_path / "large"))
    assert not any(isinstance(encoder, OnnxEncoder) for encoder in found)


@pytest.mark.slow
def test_after_a_run_a_text_needs_no_torch_and_leaves_no_telemetry(finished, tmp_path):
    environment = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path))
    environment["PYTHONPROFILEIMPORTTIME"] = "1"
    result = finished.touchup.in_new_process("similar", "shop", "--text", "kite", **environment)
    imported = {line.rpartition(" ")[2] for line in result.stderr.splitlines()}
    assert result.returncode == 0 and {"onnxruntime", "torch"} & imported == {"onnxruntime"}
    assert not list(tmp_path.iterdir())
