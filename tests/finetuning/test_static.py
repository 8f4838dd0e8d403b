"""Finetuning a static encoder."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

from tests.finetuning.test_trainer import Waits
from tests.support import SMALL_BERT, SMALL_STATIC, WORDS, cosines, picture, topic_graph
from touchup_pipeline import feature_homophily, finetune, load_encoder
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.encoders.static import StaticEncoder
from touchup_pipeline.encoders.static_files import load_static_model
from touchup_pipeline.errors import SettingsError
from touchup_pipeline.evaluation.protocol import link_ranking
from touchup_pipeline.finetuning import snapshot
from touchup_pipeline.finetuning.loop import train
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.plan import build_objective, fill_defaults
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.finetuning.table import find_frequent_bigrams
from touchup_pipeline.finetuning.trainer import Trainer
from touchup_pipeline.graph.interactions import Interactions
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.runtime.distributed.ranks import SINGLE_PROCESS, Ranks

TEXTS, EDGES, TOPICS = topic_graph()
VALID, TRAIN = EDGES[:, ::5], np.delete(EDGES, np.s_[::5], axis=1)
EVERY_NODE = np.ones(len(TEXTS), bool)
PAIRS = Interactions(
    np.arange(TRAIN.shape[1], dtype=np.uint64).repeat(2),
    TRAIN.T.ravel().astype(np.int32),
    np.zeros(TRAIN.size, np.uint8),
)
GRAPH = TrainingGraph(TRAIN, EVERY_NODE, groups=PAIRS)
CPU = torch.device("cpu")


def train_static(texts=TEXTS, train_options=None, **settings):
    encoder, validation = load_encoder(SMALL_STATIC), link_ranking(VALID, TRAIN, EVERY_NODE)
    arguments = (encoder.encode(texts), GRAPH, validation, FinetuneSettings(**settings))
    progress = train(encoder, texts, *arguments, **train_options or {})
    vectors = encoder.encode(texts)
    assert validation.cosine_mrr(vectors, CPU) == pytest.approx(progress.chosen_mrr, abs=0.01)
    return vectors, progress


@pytest.mark.parametrize("objective", ["contrastive", "groups", "bank", "paper"])
def test_every_objective_raises_the_validation_mrr_and_homophily(objective):
    vectors, progress = train_static(objective=objective)
    before = load_encoder(SMALL_STATIC).encode(TEXTS)
    assert progress.chosen_mrr > progress.curves["valid_mrr"][0][1]
    assert feature_homophily(vectors, VALID) > feature_homophily(before, VALID) + 0.05


def test_bigrams_learn_what_only_word_order_tells():
    first, second = np.array(WORDS[:4])[TOPICS % 4], np.array(WORDS[4:8])[TOPICS % 4]
    texts = np.where(TOPICS < 4, first + " " + second, second + " " + first).tolist()
    extended, plain = (train_static(texts, max_bigrams=limit)[0] for limit in (None, 0))
    assert cosines(plain[:4], plain[4:8]).min() > 0.999
    assert cosines(extended[:4], extended[4:8]).mean() < 0.9


def test_bigrams_are_counted_once_for_each_text_and_never_across_texts():
    model = load_static_model(SMALL_STATIC)
    texts = ["apple river"] * 3 + ["", "tiger engine"] * 2 + ["desert pencil " * 9, "river"]

    def list_bigrams(limit):
        pairs = np.stack(np.divmod(find_frequent_bigrams(model, texts, limit), model.token_count))
        return list(map(model.tokenizer.decode, pairs.T.tolist()))

    assert list_bigrams(9) == ["apple river", "tiger engine"]
    assert list_bigrams(1) == ["apple river"]


def test_training_that_never_helps_restores_the_pretrained_model():
    validation = np.stack([np.arange(100), np.arange(100, 200)])
    texts = [*TEXTS[:100], *TEXTS[:100], *TEXTS[200:]]  # these links have the best rank already
    encoder = finetune(texts, TRAIN, SMALL_STATIC, valid_edge_index=validation)
    np.testing.assert_array_equal(encoder.encode(TEXTS), load_encoder(SMALL_STATIC).encode(TEXTS))
    assert encoder.get_model().bigrams is None


def test_training_stops_after_two_clearly_worse_validations(monkeypatch):
    mrrs = iter([0.1, 0.5, 0.4, 0.4, 0.9, 0.9])
    monkeypatch.setattr("touchup_pipeline.finetuning.loop.best_mrr", lambda *_: (next(mrrs), None))
    encoder, validation = load_encoder(SMALL_STATIC), link_ranking(VALID, TRAIN, EVERY_NODE)
    progress = train(encoder, TEXTS, encoder.encode(TEXTS), GRAPH, validation, FinetuneSettings())
    assert (progress.steps, progress.chosen_mrr) == (60, 0.5)  # of 80


@pytest.mark.parametrize("objective", ["contrastive", "groups"])
def test_resuming_gives_the_same_weights(objective, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_INTERVAL_S", 0)
    monkeypatch.setattr(snapshot, "MAX_SHARE_OF_TIME", np.inf)

    def interrupt(curve, passes, value):
        if passes > 300:
            raise KeyboardInterrupt

    settings = {"objective": objective, "epochs": 3, "checkpoint": "last"}
    resumable = {"snapshot_file": tmp_path / "state"}
    with pytest.raises(KeyboardInterrupt):
        train_static(train_options=resumable | {"on_point": interrupt}, **settings)
    expected, _ = train_static(**settings)
    steps, train_step = [], Trainer.train_step
    monkeypatch.setattr(Trainer, "train_step", lambda *a: steps.append(a[1]) or train_step(*a))
    np.testing.assert_array_equal(train_static(train_options=resumable, **settings)[0], expected)
    assert steps == list(range(5, 12))


def train_on_rank(rank, directory):
    dist.init_process_group("gloo", (directory / "store").as_uri(), rank=rank, world_size=2)
    vectors, _ = train_static(train_options={"ranks": Ranks(rank, 2)}, epochs=5, checkpoint="last")
    np.save(directory / f"{rank}.npy", vectors)
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_ranks_give_the_weights_of_one_process(tmp_path):
    torch.multiprocessing.spawn(train_on_rank, (tmp_path,), nprocs=2)
    expected, _ = train_static(epochs=5, checkpoint="last")
    for rank in range(2):
        np.testing.assert_allclose(np.load(tmp_path / f"{rank}.npy"), expected, atol=2e-3)


@pytest.mark.parametrize("objective", ["contrastive", "groups"])
def test_a_step_never_waits_for_the_device_and_has_no_float64(objective):
    meta = torch.device("meta")
    encoder = StaticEncoder(load_static_model(SMALL_STATIC), Device(meta))
    settings = fill_defaults(FinetuneSettings(objective), encoder, GRAPH)
    objective = build_objective(settings, GRAPH, None, meta)
    trainer = Trainer(encoder, objective, TEXTS, settings, 480, SINGLE_PROCESS)
    with Waits() as waits:
        assert trainer.train_step(0).is_meta
    assert not waits.found and torch.float64 not in waits.dtypes


def test_the_defaults_follow_the_encoder_and_the_graph():
    static, transformer = load_encoder(SMALL_STATIC), load_encoder(SMALL_BERT)
    chosen = [
        fill_defaults(FinetuneSettings(), encoder, graph)
        for encoder, graph in (
            (transformer, GRAPH),
            (static, GRAPH),
            (static, replace(GRAPH, groups=None)),
        )
    ]
    assert [settings.objective for settings in chosen] == ["bank", "groups", "contrastive"]
    assert chosen[0].epochs == 3 and chosen[1].epochs == 20


def test_the_label_loss_draws_each_class_together():
    labels = TOPICS % 2

    def measure_gap(label_weight):
        options = {"labels": labels, "label_weight": label_weight, "checkpoint": "last"}
        vectors = finetune(TEXTS, EDGES, SMALL_STATIC, **options).encode(TEXTS)
        return np.linalg.norm(vectors[labels == 0].mean(0) - vectors[labels == 1].mean(0))

    assert measure_gap(5) > 1.2 * measure_gap(0)


def test_a_teacher_pulls_a_transformer_toward_its_similarities():
    def compute_similarities(encoder):
        vectors = F.normalize(torch.tensor(encoder.encode(TEXTS)))
        return (vectors @ vectors.T).numpy()[np.triu_indices(240, 1)]

    options = {"valid_edge_index": VALID, "checkpoint": "last", "epochs": 4}
    teacher = compute_similarities(finetune(TEXTS, EDGES, SMALL_STATIC, valid_edge_index=VALID))
    taught, untaught = (
        compute_similarities(finetune(TEXTS, EDGES, SMALL_BERT, teacher=model, **options))
        for model in (str(SMALL_STATIC), None)
    )
    assert np.corrcoef(taught, teacher)[0, 1] > np.corrcoef(untaught, teacher)[0, 1] + 0.05
    with pytest.raises(SettingsError, match="teacher must be a static model"):
        finetune(TEXTS, EDGES, SMALL_BERT, teacher=str(SMALL_BERT))


def test_lora_raises_settings_error():
    with pytest.raises(SettingsError, match="lora_rank needs a transformer"):
        finetune(TEXTS, EDGES, SMALL_STATIC, lora_rank=4)


def test_a_static_text_half_trains_beside_an_image_model(tiny_vit, tmp_path):
    settings = EncoderSettings(str(SMALL_STATIC), "both", str(tiny_vit))
    encoder = open_encoder(settings, Device(CPU))
    items = [(text, picture(node)) for node, text in enumerate(TEXTS)]
    before = encoder.encode(items)
    after = finetune(items, EDGES, encoder, epochs=2, checkpoint="last").encode(items)
    for half in (np.s_[:, :64], np.s_[:, 64:]):
        assert cosines(before[half], after[half]).mean() < 0.995
    encoder.save(tmp_path)
    assert cosines(load_encoder(tmp_path).encode(items), after).min() > 0.999
