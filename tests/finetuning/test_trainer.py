from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support import TINY_BERT, cosines, topic_graph
from touchup_pipeline import load_encoder
from touchup_pipeline.encoders import tower
from touchup_pipeline.encoders.hub import model_folder
from touchup_pipeline.encoders.text import TextEncoder
from touchup_pipeline.errors import EncoderError
from touchup_pipeline.evaluation.protocol import link_ranking
from touchup_pipeline.finetuning import bank
from touchup_pipeline.finetuning.bank import BankObjective
from touchup_pipeline.finetuning.lora import low_rank_adapters
from touchup_pipeline.finetuning.memory_bank import MemoryBank
from touchup_pipeline.finetuning.objective import TrainingGraph
from touchup_pipeline.finetuning.optimizer import EMBEDDING_RATE_FACTOR, Optimizer
from touchup_pipeline.finetuning.paper import PaperObjective
from touchup_pipeline.finetuning.settings import FinetuneSettings
from touchup_pipeline.finetuning.trainer import Trainer
from touchup_pipeline.runtime.device import Device
from touchup_pipeline.runtime.distributed.ranks import SINGLE_PROCESS, Ranks

TEXTS, EDGES, _ = topic_graph()
GRAPH = TrainingGraph(EDGES, np.ones(len(TEXTS), bool))
SETTINGS = FinetuneSettings()
CPU = torch.device("cpu")


def paper_trainer(encoder, passes, settings=SETTINGS):
    objective = PaperObjective(GRAPH, settings.batch_size_for(len(TEXTS)), seed=0)
    return Trainer(encoder, objective, TEXTS, settings, passes, SINGLE_PROCESS)


class Waits(TorchDispatchMode):
    """Notes each operation that takes a tensor from the host in a way that makes a GPU wait."""

    def __init__(self):
        super().__init__()
        self.found = []
        self.dtypes = set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        result = operation(*arguments, **options)
        tensors = [x for x in tree_leaves([arguments, result]) if isinstance(x, torch.Tensor)]
        self.dtypes |= {x.dtype for x in tensors if x.is_meta}
        places = {x.device.type for x in tensors if x.dim() or "index_put" in str(operation)}
        if len(places) > 1 and not options.get("non_blocking"):
            self.found.append(operation)
        return result


@pytest.mark.parametrize("name", ["bank", "paper"])
def test_a_step_neither_reads_from_the_device_nor_waits_to_write_to_it(name, monkeypatch):
    # Tensors on `meta` hold no data, so reading one is an error. Nor has it a fused optimizer.
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self: None)
    meta = torch.device("meta")
    trainer = paper_trainer(TextEncoder(model_folder(TINY_BERT), Device(meta)), 480)
    if name == "bank":
        trainer.objective = BankObjective(GRAPH, np.ones((240, 128), np.float32), SETTINGS, meta)
    with Waits() as waits:
        assert trainer.train_step(0).is_meta
        assert not waits.found
        assert torch.float64 not in waits.dtypes  # MPS has none
        torch.ones(3, device=meta)[np.array([1])]
        assert waits.found


def test_short_training_prepares_only_the_items_that_it_samples(monkeypatch):
    settings, prepared, prepare = replace(SETTINGS, batch_size=12), [], TextEncoder.prepare
    monkeypatch.setattr(
        TextEncoder, "prepare", lambda self, items: prepared.append(items) or prepare(self, items)
    )
    short, long = (paper_trainer(load_encoder(TINY_BERT), passes, settings) for passes in (24, 480))
    assert len(prepared[0]) <= 25 and len(prepared[1]) == 240
    assert short.train_step(1) == long.train_step(1)


@pytest.mark.parametrize("place", ["loss", "backward"])
def test_running_out_of_memory_after_the_forward_pass_gives_the_same_gradient(place, monkeypatch):
    def once(*arguments):
        if next(calls) == 0:
            raise torch.OutOfMemoryError

    loss = PaperObjective.loss

    calls, moments = iter(range(99)), []
    for fails in (False, True):
        encoder = load_encoder(TINY_BERT, precision="fp32")
        if fails and place == "loss":
            monkeypatch.setattr(PaperObjective, "loss", lambda *given: once() or loss(*given))
        elif fails:
            encoder.backbone.embeddings.LayerNorm.weight.register_hook(once)
        trainer = paper_trainer(encoder, 48)
        trainer.train_step(0)
        assert encoder.gradient_checkpointing == fails
        moments.append([state["exp_avg"] for state in trainer.optimizer.adamw.state.values()])
    assert moments[0]
    torch.testing.assert_close(*moments, atol=1e-6, rtol=1e-3)


def test_a_loss_that_never_fits_is_named_and_shrinks_no_batch(monkeypatch):
    monkeypatch.setattr(PaperObjective, "loss", Mock(side_effect=torch.OutOfMemoryError))
    encoder = load_encoder(TINY_BERT)
    size = encoder.tokens_per_batch
    with pytest.raises(EncoderError, match=r"in the loss.*finetune\.batch_size"):
        paper_trainer(encoder, 48).train_step(0)
    assert encoder.tokens_per_batch == size


def test_fp16_skips_a_step_that_overflows_and_then_follows_fp32():
    moments = []
    for half in (None, "fp16"):
        trainer = paper_trainer(TextEncoder(model_folder(TINY_BERT), Device(CPU, half)), 480)
        optimizer = trainer.optimizer
        if half:
            before = [weight.clone() for weight in optimizer.weights.values()]
            optimizer.scaler.load_state_dict(optimizer.scaler.state_dict() | {"scale": 2.0**60})
            trainer.train_step(0)
            torch.testing.assert_close(list(optimizer.weights.values()), before, atol=0, rtol=0)
            assert optimizer.scaler.get_scale() == 2.0**59
            optimizer.scaler.update(2.0**12)
        trainer.train_step(0)
        moments.append(torch.cat([s["exp_avg"].ravel() for s in optimizer.adamw.state.values()]))
    assert (moments[0] - moments[1]).norm() < 0.02 * moments[0].norm()


def test_lora_trains_on_half_precision_weights_and_merges_into_the_exact_ones():
    encoder = TextEncoder(model_folder(TINY_BERT), Device(CPU, "bf16"))
    weight = encoder.backbone.encoder.layer[0].output.dense.weight
    before, vectors = weight.detach().clone(), encoder.encode(TEXTS[:4])
    with low_rank_adapters(encoder, 2, seed=0):
        assert weight.dtype == torch.bfloat16
        encoder.weights_changed()
        assert cosines(encoder.encode(TEXTS[:4]), vectors).min() > 0.999
        paper_trainer(encoder, 3, replace(SETTINGS, batch_size=3, learning_rate=1e-12)).train_step(
            0
        )
    torch.testing.assert_close(weight.detach(), before, atol=1e-9, rtol=0)


def test_a_sample_of_a_hubs_neighbors_stands_for_all_of_them(monkeypatch):
    rng, count = np.random.default_rng(0), 3_000
    star = TrainingGraph(
        np.stack([np.zeros(count - 1, int), np.arange(1, count)]), np.ones(count, bool)
    )
    vectors, losses = rng.normal(size=(count, 16)).astype(np.float32), []
    for limit in (count, 500):
        monkeypatch.setattr(bank, "MAX_NEIGHBORS", limit)
        objective = BankObjective(star, vectors, SETTINGS, CPU)
        objective.bank.read = read = Mock(wraps=objective.bank.read)
        losses.append(objective.loss(np.array([0, 1]), torch.tensor(vectors[:2]), rng).item())
    assert len(read.call_args.args[0]) == 500 + 1
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.03)


@pytest.mark.parametrize(("memory", "place"), [(1e9, "meta"), (1e5, "cpu")])
def test_a_gpus_bank_is_in_fp16_and_on_the_host_if_it_is_large(memory, place, monkeypatch):
    empty, cuda = torch.empty, torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(total_memory=memory))
    monkeypatch.setattr(
        torch,
        "empty",
        lambda *a, device, **k: empty(*a, device="meta" if device == cuda else device, **k),
    )
    vectors = MemoryBank(np.ones((240, 128), np.float32), cuda).vectors
    assert (vectors.dtype, vectors.device.type) == (torch.float16, place)


def test_ranking_makes_the_device_wait_only_at_its_end():
    ranking = link_ranking(EDGES[:, ::2], EDGES[:, 1::2], np.ones(240, bool))
    with Waits() as waits:
        blocks = list(ranking._ranked_blocks(lambda s, _: torch.ones(len(s), 240, device="meta")))
    assert len(blocks) > 1 and not waits.found


def test_the_learning_rate_warms_up_and_decays_linearly():
    settings = replace(SETTINGS, batch_size=3, learning_rate=0.019)
    trainer, rates = paper_trainer(load_encoder(TINY_BERT), 3 * 20, settings), []
    for step in range(20):
        rates.append(sorted(group["lr"] for group in trainer.optimizer.adamw.param_groups))
        trainer.train_step(step)
    expected = np.array([9.5, 19, *range(18, 0, -1)]) / 1000
    np.testing.assert_allclose(rates, np.outer(expected, [1, EMBEDDING_RATE_FACTOR]))


def test_the_batch_and_the_learning_rate_grow_with_the_graph():
    sizes = [SETTINGS.batch_size_for(n) for n in (10, 48_000, 48_001, 107_525, 10**8)]
    assert sizes == [48, 48, 96, 192, 768]
    assert replace(SETTINGS, batch_size=16).batch_size_for(10**8) == 16
    encoder = load_encoder(TINY_BERT)
    rates = [
        paper_trainer(encoder, 480, replace(SETTINGS, **changes)).optimizer.rates[0]
        for changes in (
            {"batch_size": 12},
            {"batch_size": 192},
            {"batch_size": 192, "learning_rate": 0.5},
        )
    ]
    assert rates == pytest.approx([1e-3, 2e-3, 0.5])


def test_a_cpu_recomputes_the_activations_that_exceed_its_limit(monkeypatch):
    moments, recomputed = [], Mock(wraps=tower.checkpoint)
    monkeypatch.setattr(tower, "checkpoint", recomputed)
    for tokens, is_over in ((1_000, False), (100, True)):
        monkeypatch.setattr(tower, "MAX_CPU_HIDDEN_STATES", tokens * 128 * 2)
        encoder = load_encoder(TINY_BERT, precision="fp32", device="cpu")
        encoder.tokens_per_batch = 50
        (trainer := paper_trainer(encoder, 48)).train_step(0)
        assert recomputed.called == is_over
        moments.append([state["exp_avg"] for state in trainer.optimizer.adamw.state.values()])
    torch.testing.assert_close(*moments)


def test_layers_are_summed_during_the_backward_pass_and_once_despite_a_retry(monkeypatch):
    def all_reduce(part, async_op):  # as if a second rank had the same gradients
        events.append("sent")
        part.mul_(2)
        return Mock()

    def reaches_the_embeddings(gradient):
        events.append("embeddings")
        if events.count("embeddings") == 1:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    events, found = [], []
    for ranks in (SINGLE_PROCESS, Ranks(0, 2)):
        encoder = load_encoder(TINY_BERT, precision="fp32")
        gradients = Optimizer(encoder, SETTINGS, 1, 48, ranks, edge_count=1).gradients
        forward = partial(encoder.forward, encoder.prepare(TEXTS[:4]), np.arange(4))
        if ranks.world_size > 1:
            encoder.backbone.embeddings.LayerNorm.weight.register_hook(reaches_the_embeddings)
            with pytest.raises(torch.OutOfMemoryError):
                gradients.backward(forward().square(), torch.ones(4, 128))
        gradients.backward(forward().square(), torch.ones(4, 128))
        gradients.all_reduce()
        found.append(gradients.buffer)
    assert events == ["sent", "sent", "embeddings", "embeddings", "sent"]
    torch.testing.assert_close(found[1], 2 * found[0])
