"""Each fast path against plain transformers, for each architecture that it supports."""

import copy

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.nn.attention import varlen

from benchmarks.gpu import checks
from benchmarks.gpu.bench import Bench
from benchmarks.gpu.models import TEXT_KINDS, plain_text_vectors, save_text_model
from tests.support import TINY_BERT, cosines, picture
from touchup_pipeline import load_encoder
from touchup_pipeline.encoders import attention, compiling, text_network, threads, tokens, tower
from touchup_pipeline.encoders.hub import model_folder
from touchup_pipeline.encoders.layout import Layout
from touchup_pipeline.encoders.packing import PackedLayout
from touchup_pipeline.encoders.tokenizer import Tokenizer
from touchup_pipeline.runtime.device import Device

WORDS = ["red", "kite", "over", "hills", "[PAD]", "naïve"]
TEXTS = [" ".join(np.resize(WORDS[n % 3 :], n)) for n in (70, 41, 40, 9, 9, 3, 1, 0)]
LONGEST = 61
PACKED = ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder(TINY_BERT))
    return {
        kind: save_text_model(kind, tmp_path_factory.mktemp(kind), tokenizer, small=True)
        for kind in [*TEXT_KINDS, "xlm-roberta"]
    }


def assert_matches_plain(encoder, folder):
    plain = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager")
    expected = plain_text_vectors(plain, encoder.tokenizer, TEXTS, LONGEST)
    np.testing.assert_allclose(encoder.encode(TEXTS), expected.detach(), atol=1e-4)
    direction = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    expected.backward(direction)
    encoder.forward(encoder.prepare(TEXTS), np.arange(len(TEXTS))).backward(direction)
    for ours, theirs in zip(encoder.backbone.parameters(), plain.parameters(), strict=True):
        if theirs.grad is not None:
            torch.testing.assert_close(ours.grad.to_dense(), theirs.grad, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("scores_per_group", [2_000, 2**19])
@pytest.mark.parametrize("kind", [*TEXT_KINDS, "xlm-roberta"])
def test_vectors_and_gradients_are_the_plain_ones(kind, scores_per_group, folders, monkeypatch):
    monkeypatch.setitem(attention.SCORES_PER_GROUP, "cpu", scores_per_group)
    encoder = load_encoder(folders[kind], max_length=LONGEST, precision="fp32", device="cpu")
    assert encoder.packs == (kind in PACKED)
    assert_matches_plain(encoder, folders[kind])
    quick = load_encoder(folders[kind], max_length=LONGEST).encode(TEXTS)
    assert cosines(quick, encoder.encode(TEXTS)).min() > 0.999


def kernel_by_its_documentation(query, key, value, bounds, _, longest, __, *, scale, window_size):
    """The flash kernel needs a GPU. Its real signature and shapes are checked without data."""
    on_meta = (x.detach().to("meta") for x in (query, key, value, bounds, bounds))
    shape = varlen.varlen_attn(*on_meta, longest, longest, scale=scale, window_size=window_size)
    assert query.dtype == torch.bfloat16 and bounds.dtype == torch.int32
    assert (bounds[0], bounds[-1], bounds.diff().max()) == (0, len(query), longest)
    places = torch.arange(len(query))
    texts, ahead = torch.bucketize(places, bounds, right=True), places - places[:, None]
    allowed = texts == texts[:, None]
    if window_size != (-1, -1):
        allowed &= (-window_size[0] <= ahead) & (ahead <= window_size[1])
    heads = (x.transpose(0, 1).float() for x in (query, key, value))
    output = torch.nn.functional.scaled_dot_product_attention(*heads, allowed, scale=scale)
    assert output.transpose(0, 1).shape == shape.shape
    return output.transpose(0, 1)


@pytest.mark.parametrize("kind", PACKED)
def test_the_flash_kernel_is_given_each_texts_bounds_and_window(kind, folders, monkeypatch):
    options = {"max_length": LONGEST, "precision": "fp32", "device": "cpu"}
    expected = load_encoder(folders[kind], **options).encode(TEXTS)
    monkeypatch.setattr(attention, "varlen_attn", kernel_by_its_documentation)
    monkeypatch.setattr(text_network, "fastest_attention", lambda *_: attention.FLASH)
    found = load_encoder(folders[kind], **options).encode(TEXTS)
    assert not np.array_equal(found, expected) and cosines(found, expected).min() > 0.9999


@pytest.fixture
def graphs(monkeypatch):
    """Traces as the real compiler does, and then runs the traced graph as it is."""
    traced, real = [], torch.compile

    def backend(graph, inputs):
        traced.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda *a, **k: real(*a, **k, backend=backend))
    return traced


@pytest.mark.parametrize("kind", ["mpnet", "deberta-v2"])
def test_compiled_layers_match_and_share_their_graphs(kind, folders, graphs):
    encoder = load_encoder(folders[kind], max_length=LONGEST, precision="fp32", device="cpu")
    encoder.compile()
    assert_matches_plain(encoder, folders[kind])
    count = len(graphs)
    encoder.encode(TEXTS[1:5])
    assert 0 < count == len(graphs)


@pytest.mark.parametrize("kind", ["bert", "modernbert"])
def test_layers_with_the_flash_kernel_compile_whole_for_any_batch(
    kind, folders, graphs, monkeypatch
):
    monkeypatch.setattr(text_network, "fastest_attention", lambda *_: attention.FLASH)
    encoder = load_encoder(folders[kind], max_length=LONGEST, device="cpu")
    network, inputs = encoder.network.to("meta", torch.bfloat16), encoder.prepare(TEXTS)
    encoder.compile()
    for rows in ([0, 1, 2], [1, 3, 4, 5], [3, 6]):
        assert len(network(**inputs.batch(np.array(rows), torch.device("meta")))) == len(rows)
    assert len(graphs) == {"bert": 1, "modernbert": 2}[kind]  # its two kinds of layer


def test_a_compiled_vit_matches_plain_transformers(tiny_vit, graphs, tmp_path):
    files = [tmp_path / f"{seed}.png" for seed in range(3)]
    for seed, file in enumerate(files):
        file.write_bytes(picture(seed, kind="PNG"))
    processor = transformers.ViTImageProcessorPil.from_pretrained(tiny_vit)
    inputs = processor([Image.open(file) for file in files], return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(tiny_vit)(**inputs)[0][:, 0].detach()
    encoder = load_encoder(tiny_vit, precision="fp32", device="cpu")
    encoder.compile()
    np.testing.assert_allclose(encoder.encode(files), expected, atol=1e-4)
    assert graphs


@pytest.fixture
def broken_compiler(monkeypatch):
    """Fails as a machine without Triton does. Returns the graphs that it was given."""
    attempts, real = [], torch.compile

    def backend(graph, inputs):
        attempts.append(graph)
        raise RuntimeError("no compiler here")

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda *a, **k: real(*a, **k, backend=backend))
    return attempts


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_long_job_runs_eagerly_if_compiling_fails(
    checkpointing, folders, broken_compiler, monkeypatch
):
    monkeypatch.setattr(tower, "should_compile", lambda *_: True)
    encoder = load_encoder(folders["mpnet"], max_length=LONGEST, precision="fp32", device="cpu")
    if checkpointing:  # the backward pass then calls the layers again
        encoder.use_less_memory(training=True)
    assert_matches_plain(encoder, folders["mpnet"])
    assert broken_compiler and not torch._dynamo.config.suppress_errors


def test_the_compiled_check_fails_if_compiling_does(broken_compiler, tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_needs_gpus", lambda *_: None)
    bench = Bench(tmp_path, Device(torch.device("cpu")))
    with pytest.raises(RuntimeError, match="no compiler here"):
        checks.matches_plain(bench, "mpnet", compiled=True)
    with torch.compiler.set_stance("force_eager"), pytest.raises(AssertionError, match="no layer"):
        checks.matches_plain(bench, "mpnet", compiled=True)


def test_no_group_has_more_heads_than_cuda_can_launch():
    groups = attention.Groups(PackedLayout(np.full(8192, 4), torch.device("meta")), heads=12)
    assert sum(groups.key_counts) == 8192 * 4 * 12 and max(groups.key_counts) // 4 <= 65_535


def test_pooling_does_not_pad_short_texts_to_a_long_one():
    packing = PackedLayout(np.array([8_000, *[8] * 1_000, 3]), torch.device("meta"))
    parts = [
        tokens.shape[:2] for tokens, _ in packing.segments(torch.ones(16_003, 8, device="meta"))
    ]
    assert parts == [(1, 8_000), (1_000, 8), (1, 3)]


def test_only_a_long_job_on_a_gpu_is_compiled(folders):
    network = load_encoder(folders["bert"]).network
    cases = [(1e14, "cuda"), (1e6, "cuda"), (1e14, "cpu")]
    found = [compiling.should_compile(network, n, torch.device(kind)) for n, kind in cases]
    assert found == [True, False, False]
    assert not compiling.should_compile(None, 1e14, torch.device("cpu"))  # no weight is read


def test_worker_threads_keep_the_order_and_leave_torch_its_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        found = list(threads.parallel_map(lambda n: (n, torch.get_num_threads()), range(20)))
        assert found == [(n, 1) for n in range(20)] and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("model", [TINY_BERT, "FacebookAI/roberta-base", "google-t5/t5-small"])
def test_reading_only_the_first_words_gives_the_same_tokens(model):
    theirs = transformers.AutoTokenizer.from_pretrained(model)
    ours = Tokenizer(theirs, Layout(max_length=6))
    pieces = ["a", "kite", "internationalization", " ", " ", "   ", ".\n", "北京", "x" * 120, "é"]

    @settings(derandomize=True, deadline=None, max_examples=150)
    @given(st.lists(st.sampled_from(pieces), min_size=8, max_size=40).map("".join))
    def check(text):
        assert ours.truncated([text]) == theirs([text], truncation=True, max_length=6)["input_ids"]

    check()


def test_many_texts_tokens_are_mapped_from_a_file(monkeypatch):
    encoder = load_encoder(TINY_BERT)
    expected = encoder.encode(TEXTS)
    monkeypatch.setattr(tokens, "TEXTS_PER_CALL", 3)
    assert isinstance(encoder.prepare(TEXTS)._ids, np.memmap)
    np.testing.assert_array_equal(encoder.encode(TEXTS), expected)


@pytest.mark.parametrize("shift", [0, 300, -300])
def test_attention_without_the_maximum_survives_extreme_scores(shift):
    query, key, value = torch.randn(3, 2, 16, 8, generator=torch.Generator().manual_seed(0))
    query[..., 0], key[..., 0] = 1, shift
    expected = (query @ key.mT).softmax(2) @ value
    with torch.no_grad():
        found = attention._unfused_attention(query, key, value, None)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def test_prepacked_layers_follow_the_trained_weights(folders):
    encoder = load_encoder(folders["bert"], max_length=LONGEST, device="cpu")
    if not encoder.device.half:
        pytest.skip("this processor has no bf16")
    before = encoder.encode(TEXTS)
    assert (
        encoder.inference_network.backbone.encoder.layer[0].intermediate.dense.activation == "gelu"
    )
    encoder.backbone.encoder.layer[0].intermediate.dense.weight.data.mul_(-3)
    encoder.weights_changed()
    trained = encoder.forward(encoder.prepare(TEXTS), np.arange(len(TEXTS))).detach().numpy()
    assert cosines(encoder.encode(TEXTS), trained).min() > 0.999 > cosines(before, trained).min()


def test_loading_and_saving_print_nothing(tmp_path, capfd):
    transformers.logging.enable_progress_bar()
    try:
        load_encoder(TINY_BERT).save(tmp_path)
    finally:
        transformers.logging.disable_progress_bar()
    assert capfd.readouterr() == ("", "")


def test_an_encoder_that_has_run_can_be_copied():
    encoder = load_encoder(TINY_BERT)
    vectors = encoder.encode(TEXTS)
    np.testing.assert_array_equal(copy.deepcopy(encoder).encode(TEXTS), vectors)
