import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from tests.support import MINILM, SMALL_STATIC, TINY_BERT, cosines
from touchup_pipeline import load_encoder


def test_a_prompt_keeps_its_space_and_is_registered_with_the_encoder(pipeline):
    pipeline.set("encoder.prompt=find this ").set("finetune.seed=1").run()
    texts = pq.read_table(pipeline.file("graph", "nodes.parquet"))["text"].to_pylist()
    prompted = [f"find this {text}" for text in texts]
    for name, vectors in (
        ("pretrained", load_encoder(SMALL_STATIC).encode(prompted)),
        ("refreshed", load_encoder("models:/shop/1").encode(texts)),
        ("refreshed", load_encoder("models:/shop/1", prompt="").encode(prompted)),
    ):
        assert cosines(pipeline.vectors(name), vectors).min() > 0.999


@pytest.mark.slow
def test_a_built_dataset_runs_offline_without_its_models(pipeline, tmp_path, monkeypatch):
    pipeline.last_stage = "report"
    pipeline.set(f"encoder.model={TINY_BERT}", f"benchmark.encoders={MINILM}").run()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert pipeline.computed() == []
    result = pipeline.set("encoder.max_length=16").run(raise_on_error=False)
    (failure,) = result.get_step_failure_events()
    assert f"The model {TINY_BERT} is not a folder" in failure.event_specific_data.error.message
