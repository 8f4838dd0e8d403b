import base64
import json
from pathlib import Path

import dagster as dg
import mlflow
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from tests.support import SMALL_BERT, cosines, picture, topic_graph
from touchup_pipeline import load_encoder
from touchup_pipeline.cli.lookup import show_similar
from touchup_pipeline.serving.follower import Follower
from touchup_pipeline.serving.http import create_app
from touchup_pipeline.stages.catalog import STAGES
from touchup_pipeline.stages.watch import changed_state

TEXTS, EDGES, TOPICS = topic_graph()


@pytest.fixture
def gallery(pipeline, tables, tiny_vit):
    """Tables of images alone, in a color for each topic."""
    (tables / "images").mkdir()
    for node, topic in enumerate(TOPICS):
        color = [40 + 170 * (topic >> bit & 1) for bit in range(3)]
        (tables / f"images/{node}.jpg").write_bytes(picture(node, color))
    nodes = pd.read_csv(tables / "nodes.csv").assign(image=[f"images/{n}.jpg" for n in range(240)])
    nodes.drop(columns="text").to_csv(tables / "nodes.csv", index=False)
    pipeline.set(f"encoder.model={tiny_vit}")
    return nodes


def registered(pipeline):
    mlflow.set_tracking_uri(pipeline.home.tracking_uri)
    try:
        return mlflow.pyfunc.load_model("models:/shop/1")
    finally:
        mlflow.set_tracking_uri(None)


def test_a_graph_of_images_needs_no_setting(pipeline, gallery, tables, capsys):
    pipeline.last_stage = "report"
    (tables / "images/3.jpg").write_bytes(b"junk")
    (tables / "images/4.jpg").unlink()
    pipeline.run()
    nodes = pd.read_parquet(pipeline.file("graph", "nodes.parquet"))
    missing = pd.read_parquet(pipeline.file("graph", "missing_images.parquet"))
    assert missing[["id", "problem"]].values.tolist() == [
        ["n3", "corrupt or not an image"],
        ["n4", "no such file"],
    ]
    assert set(nodes.id[nodes.image.isna()]) == {"n3", "n4"}
    stored = pipeline.vectors("refreshed")
    np.testing.assert_array_equal(load_encoder("models:/shop/1").encode(nodes.image), stored)
    file, model = tables / "images/0.jpg", registered(pipeline)
    encoded = base64.b64encode(file.read_bytes()).decode()
    for form in (file, file.read_bytes(), encoded, f"data:image/jpeg;base64,{encoded}"):
        assert cosines(model.predict([form]), stored[:1]) > 0.9999
    with pytest.raises(ValueError, match="not an image in base64"):
        model.predict([str(file)])
    assert "data:image/jpeg" in pipeline.file("report", "report.html").read_text()
    capsys.readouterr()
    show_similar("shop", "1", True, image=file, k=1)
    assert json.loads(capsys.readouterr().out)["results"][0]["cosine"] > 0.9999
    service = TestClient(create_app(Follower(pipeline.home, "shop", "1")))
    (best,) = service.post("/recommend", json={"image": encoded, "k": 1}).json()["results"]
    assert best["cosine"] > 0.9999
    assert "not an image" in service.post("/recommend", json={"image": "AAAA"}).json()["detail"]


@pytest.mark.slow
def test_a_changed_image_is_a_changed_graph_and_a_touched_one_is_not(pipeline, gallery, tables):
    pipeline.last_stage = "report"
    pipeline.run()
    assert pipeline.computed() == [] and not changed_state(pipeline.home, "shop")
    (tables / "images/7.jpg").touch()
    assert pipeline.computed() == ["graph"]
    (tables / "images/7.jpg").write_bytes(picture(999))
    assert changed_state(pipeline.home, "shop")
    assert pipeline.computed() == list(STAGES)[1:]
    assert pipeline.record("pretrained_embeddings").metrics["embedded"] == 1
    assert not changed_state(pipeline.home, "shop")


@pytest.mark.slow
def test_text_is_the_default_and_both_reads_nodes_that_lack_either(
    pipeline, gallery, tables, tiny_vit
):
    gallery.loc[:19, "text"] = gallery.loc[15:39, "image"] = None
    gallery.to_csv(tables / "nodes.csv", index=False)
    pipeline.set(f"encoder.model={SMALL_BERT}").run("raw_dump", "graph")
    assert pipeline.record("graph").metrics["nodes_without_content"] == 20
    pipeline.set("encoder.modality=both", f"encoder.image_model={tiny_vit}").run()
    assert pipeline.record("graph").metrics["nodes_without_content"] == 5
    nodes = pd.read_parquet(pipeline.file("graph", "nodes.parquet"))[["text", "image"]]
    nodes["image"] = nodes.image.map(Path, na_action="ignore")
    served = registered(pipeline)
    np.testing.assert_array_equal(served.predict(nodes), pipeline.vectors("refreshed"))
    assert served.predict([{"text": "kite"}]).shape == (1, 128 + 32)


@pytest.mark.slow
def test_a_dump_whose_host_misbehaves_runs_to_the_end(pipeline, shop, tmp_path, tiny_vit):
    pipeline.last_stage = "report"
    faults = {"slow": 20, "hangs": 2, "drops": 5, "throttles": 3, "dead": 7, "junk": 4, "cut": 2}
    faults |= {"outage": 6, "huge": 1, "dot": 3, "same": 21, "no-img-sm": 2}
    kinds = [fault for fault, count in faults.items() for _ in range(count)]
    urls = [f"{shop.url}/{kind}/{n}" for n, kind in enumerate(kinds + ["ok"] * (239 - len(kinds)))]
    urls.append(str(tmp_path / "dot.gif"))
    records = (
        {
            "asin": f"B{n}",
            "title": text,
            "imageURL": [url],
            "also_buy": [f"B{m}" for m in EDGES[1, EDGES[0] == n]],
        }
        for n, (text, url) in enumerate(zip(TEXTS, urls, strict=True))
    )
    pipeline.source = tmp_path / "meta_Kites.json"
    pipeline.source.write_text("\n".join(map(json.dumps, records)))
    pipeline.set("encoder.modality=image", f"encoder.model={tiny_vit}")
    with pytest.raises(dg.Failure, match=r"237 private address.*source\.private_image_hosts"):
        pipeline.run()
    assert not shop.requests

    def counts():
        metrics = pipeline.record("graph").metrics.items()
        return {name.removeprefix("missing_images_"): n for name, n in metrics if "images" in name}

    assert pipeline.set("source.private_image_hosts=true").computed() == list(STAGES)
    lasting = {"dead_link": 7, "corrupt_or_not_an_image": 6, "too_large": 1, "placeholder": 26}
    lasting["not_an_http_or_https_URL"] = 1
    assert counts() == lasting | {"images": 193, "unreachable": 6}
    assert pipeline.computed() == []
    shop.is_out = False
    assert "finetuned_encoder" in pipeline.computed()
    assert counts() == lasting | {"images": 199}
    assert {len(times) for path, times in shop.requests.items() if "/ok/" in path} == {1}


@pytest.mark.parametrize(
    ("count", "named", "kept"), [(8, False, True), (30, True, True), (30, False, False)]
)
def test_variants_keep_the_photo_that_they_share(pipeline, gallery, tables, count, named, kept):
    for node in range(count):
        (tables / f"images/{node}.jpg").write_bytes(picture(1000))
    if named:
        gallery.loc[: count - 1, "text"] = [f"Kite, size {size}" for size in range(count)]
    gallery.to_csv(tables / "nodes.csv", index=False)
    pipeline.set("encoder.modality=image", "split.cold=0.5").run("raw_dump", "graph")
    nodes = pd.read_parquet(pipeline.file("graph", "nodes.parquet")).set_index("id")
    sharing = nodes.loc[[f"n{node}" for node in range(count)]]
    assert set(sharing.image.notna()) == {kept}
    assert (sharing.cold.nunique(dropna=False) == 1) == kept


def test_pretrained_models_get_the_same_choice_of_image_share(pipeline, gallery, tables, tiny_vit):
    gallery.to_csv(tables / "nodes.csv", index=False)
    models = (f"encoder.model={SMALL_BERT}", f"encoder.image_model={tiny_vit}")
    pipeline.set("encoder.modality=both", *models, "finetune.epochs=0").run()
    share, vectors = (
        pipeline.record("pretrained_embeddings").metrics["image_share"],
        pipeline.vectors("pretrained"),
    )
    assert share != 0.5 and pipeline.record("finetuned_encoder").metrics["image_share"] == share
    np.testing.assert_allclose(np.square(vectors[:, 128:]).sum(1), share, atol=1e-4)
    nodes = pd.read_parquet(pipeline.file("graph", "nodes.parquet"))
    served = load_encoder("models:/shop@champion").encode(zip(nodes.text, nodes.image, strict=True))
    assert cosines(served, vectors).min() > 0.999
