import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.support import TINY_BERT, topic_graph
from touchup_pipeline import feature_homophily, finetune, load_encoder
from touchup_pipeline.errors import EncoderError
from touchup_pipeline.evaluation.protocol import Budget, link_ranking
from touchup_pipeline.finetuning import snapshot
from touchup_pipeline.finetuning.loop import train
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.settings import FinetuneSettings

TEXTS, EDGES, _ = topic_graph()
VALID, TRAIN = EDGES[:, ::5], np.delete(EDGES, np.s_[::5], axis=1)
CPU = torch.device("cpu")
EVERY_NODE = np.ones(len(TEXTS), bool)


@pytest.fixture(scope="module")
def pretrained():
    return load_encoder(TINY_BERT).encode(TEXTS)


def run(pretrained, valid=VALID, encoder=None, **options):
    encoder, ranking = encoder or load_encoder(TINY_BERT), link_ranking(valid, TRAIN, EVERY_NODE)
    more = {name: options.pop(name) for name in ("on_point", "snapshot_file") if name in options}
    graph, settings = TrainingGraph(TRAIN, EVERY_NODE), FinetuneSettings(**options)
    chosen = train(encoder, TEXTS, pretrained, graph, ranking, settings, **more)
    assert ranking.cosine_mrr(encoder.encode(TEXTS), CPU) == pytest.approx(
        chosen.chosen_mrr, abs=0.01
    )
    return encoder, chosen, [value for _, value in chosen.curves["valid_mrr"]]


@pytest.mark.parametrize("objective", ["bank", "paper"])
def test_finetuning_raises_held_out_homophily_and_mrr(objective, pretrained):
    encoder, chosen, curve = run(pretrained, objective=objective, epochs=6)
    assert chosen.chosen_mrr == max(curve) > 1.15 * curve[0]
    after = feature_homophily(encoder.encode(TEXTS), VALID)
    assert after > feature_homophily(pretrained, VALID) + 0.2


def test_harmful_training_returns_the_untouched_encoder(pretrained):
    encoder, chosen, curve = run(pretrained, epochs=2, learning_rate=1.0)
    assert max(curve[1:]) < curve[0]
    assert chosen.chosen_passes == 0
    np.testing.assert_array_equal(encoder.encode(TEXTS), pretrained)


def test_last_is_taken_even_when_worse(pretrained):
    _, chosen, curve = run(pretrained, epochs=2, learning_rate=1.0, checkpoint="last")
    assert chosen.chosen_mrr == curve[-1] < curve[0]


@pytest.mark.parametrize(
    ("objective", "epochs", "passes"),
    [("bank", 1, 240), ("paper", 1, 240), ("bank", 0, 0), ("paper", "sweep", 3 * TRAIN.shape[1])],
)
def test_budgets_count_encoder_passes(objective, epochs, passes, pretrained):
    _, chosen, _ = run(pretrained, objective=objective, epochs=epochs, checkpoint="last")
    assert passes <= chosen.chosen_passes < passes + 48


def test_validation_edges_do_not_shape_the_weights(pretrained):
    first, second = (
        run(pretrained, valid, epochs=2, checkpoint="last")[0] for valid in (VALID, VALID[:, :9])
    )
    np.testing.assert_array_equal(first.encode(TEXTS), second.encode(TEXTS))


def test_a_loss_that_is_not_finite_is_an_error(pretrained):
    with pytest.raises(EncoderError, match="learning_rate"):
        run(pretrained, epochs=1, learning_rate=1e30)


def test_validation_of_a_large_graph_is_bounded():
    ranking = link_ranking(VALID, TRAIN, EVERY_NODE, Budget(60_000, 6000, 100, 100))
    assert (len(ranking.sampled), ranking.num_links) == (100, 30) and len(ranking.nodes) <= 160
    assert set(map(tuple, ranking.queries[:, :30].T)) <= set(map(tuple, VALID.T))


@pytest.mark.parametrize("options", [{"objective": "paper"}, {}, {"lora_rank": 4}])
def test_resuming_gives_the_same_weights_and_curves(options, pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MIN_INTERVAL_S", 0)
    monkeypatch.setattr(snapshot, "MAX_SHARE_OF_TIME", np.inf)

    def interrupt(name, passes, value):
        if passes > 300:
            raise KeyboardInterrupt

    options = options | {"epochs": 2, "checkpoint": "last"}
    whole, whole_progress, _ = run(pretrained, **options)
    with pytest.raises(KeyboardInterrupt):
        run(pretrained, on_point=interrupt, snapshot_file=tmp_path / "state", **options)
    resumed, passes = load_encoder(TINY_BERT), []
    resumed.network.register_forward_hook(
        lambda net, _, out: passes.append(len(out) * out.requires_grad)
    )
    _, progress, _ = run(pretrained, encoder=resumed, snapshot_file=tmp_path / "state", **options)
    assert sum(passes) == 480 - 288
    np.testing.assert_array_equal(resumed.encode(TEXTS), whole.encode(TEXTS))
    assert [list(map(tuple, c)) for c in progress.curves.values()] == [
        *whole_progress.curves.values()
    ]


def test_a_snapshot_in_another_format_is_ignored(pretrained, tmp_path):
    save_file({"bank": torch.zeros(240, 128)}, tmp_path / "state", {"values": '{"steps": 3}'})
    _, expected, _ = run(pretrained, epochs=1)
    assert run(pretrained, snapshot_file=tmp_path / "state", epochs=1)[1] == expected


def test_running_out_of_memory_shrinks_the_batches_and_keeps_the_objective(pretrained):
    def small_card(network, arguments, keywords):
        if len(keywords["packing"].lengths) > room:
            raise torch.OutOfMemoryError

    roomy, tight = (load_encoder(TINY_BERT, precision="fp32") for _ in range(2))
    tight.network.register_forward_pre_hook(small_card, with_kwargs=True)
    room = 9
    for encoder in (roomy, tight):
        run(pretrained, encoder=encoder, epochs=1, checkpoint="last")
    assert tight.gradient_checkpointing and not roomy.gradient_checkpointing
    np.testing.assert_allclose(tight.encode(TEXTS), roomy.encode(TEXTS), atol=2e-3)
    room = 0
    with pytest.raises(EncoderError, match="single item"):
        tight.encode(TEXTS)


def test_lora_changes_the_linear_layers_by_its_rank_and_is_merged(pretrained, tmp_path):
    encoder, chosen, curve = run(pretrained, epochs=6, lora_rank=4)
    assert chosen.chosen_mrr > 1.1 * curve[0]
    encoder.save(tmp_path)
    before, after = (load_encoder(ref).network.state_dict() for ref in (TINY_BERT, tmp_path))
    changes = {name: after[name] - weight for name, weight in before.items()}
    assert not changes["backbone.embeddings.word_embeddings.weight"].any()
    query = changes["backbone.encoder.layer.0.attention.self.query.weight"]
    assert torch.linalg.matrix_rank(query, atol=1e-4) == 4


def test_the_label_loss_needs_labels():
    with pytest.raises(EncoderError, match="two or more labels"):
        finetune(TEXTS, EDGES, TINY_BERT, label_weight=1)


def test_in_memory_edges_may_come_in_any_direction_and_order(pretrained):
    noisy = np.concatenate([EDGES[::-1, ::-1], EDGES, [[3], [3]]], axis=1)
    plain, other = (finetune(TEXTS, e, TINY_BERT, epochs=4).encode(TEXTS) for e in (EDGES, noisy))
    np.testing.assert_array_equal(plain, other)
    assert not np.allclose(plain, pretrained)


def test_in_memory_validation_edges_are_taken_out_of_training():
    with_them, without = (
        finetune(TEXTS, edges, TINY_BERT, valid_edge_index=VALID[::-1], epochs=1, checkpoint="last")
        for edges in (EDGES, TRAIN)
    )
    np.testing.assert_array_equal(with_them.encode(TEXTS), without.encode(TEXTS))


def test_finetune_takes_a_data_and_tells_its_validation_scores(capsys):
    from torch_geometric.data import Data

    data = Data(edge_index=torch.as_tensor(EDGES), raw_texts=TEXTS)
    options = {"valid_edge_index": VALID, "max_length": 4, "epochs": 2, "checkpoint": "last"}
    encoder = finetune(data, TINY_BERT, **options)
    vectors, scores = encoder.encode(TEXTS), encoder.validation_scores
    assert f"{scores['mrr_before']:.3f} → {scores['mrr_after']:.3f}" in capsys.readouterr().err
    expected = feature_homophily(vectors, np.c_[VALID, VALID[::-1]])
    assert scores["homophily_after"] == pytest.approx(expected, abs=1e-3)
    np.testing.assert_array_equal(
        finetune(TEXTS, EDGES, TINY_BERT, **options).encode(TEXTS), vectors
    )
    np.testing.assert_allclose(*encoder.encode(["a b c", "a b d"]), atol=1e-5)
    with pytest.raises(TypeError, match=r"Did you mean epochs\?"):
        finetune(data, epoch=1)
    with pytest.raises(ValueError, match="no raw_texts"):
        finetune(Data(edge_index=data.edge_index))
