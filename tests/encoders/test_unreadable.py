"""Text that is not in the model's vocabulary."""

from contextlib import nullcontext

import numpy as np
import pytest
import tokenizers
from huggingface_hub import hf_hub_download

from tests.encoders import tiny
from tests.support import MINILM, SMALL_BERT, STATIC, TINY_BERT, picture, topic_graph, write_tables
from touchup_pipeline import feature_homophily, finetune, load_encoder
from touchup_pipeline.cli.lookup import show_similar
from touchup_pipeline.encoders.layout import Layout
from touchup_pipeline.encoders.loading import open_encoder
from touchup_pipeline.encoders.readability import validate_readability
from touchup_pipeline.encoders.settings import EncoderSettings
from touchup_pipeline.encoders.tokenizer import Tokenizer
from touchup_pipeline.errors import EncoderError, TouchupError
from touchup_pipeline.graph.stored import StoredGraph
from touchup_pipeline.runtime.device import ComputeSettings

FOREIGN = {
    "thai": ["เสื้อยืดผ้าฝ้ายสีขาว 100% (XL)", "หม้อหุงข้าวไฟฟ้า 1.8", "รองเท้าวิ่งผู้ชาย", "กระเป๋าเดินทาง"],
    "telugu": ["పత్తి చొక్కా", "బియ్యం కుక్కర్", "నడక బూట్లు", "ప్రయాణ సంచి"],
    "amharic": ["የጥጥ ሸሚዝ", "የሩዝ ማብሰያ", "የሩጫ ጫማ", "የጉዞ ቦርሳ"],
    "russian": ["Хлопковая рубашка", "Рисоварка 1.8 л", "Кроссовки мужские", "Дорожный чемодан"],
    "hindi": ["सूती कमीज", "चावल पकाने का बरतन", "दौड़ने के जूते", "यात्रा का थैला"],
    "korean": ["면 반소매 셔츠", "전기 밥솥", "남성 운동화", "여행 가방"],
    "chinese": ["白色纯棉短袖衬衫", "家用智能电饭煲", "男士透气跑步鞋", "大容量旅行箱"],
}
READABLE = [
    "Crème brûlée 🙂🙂🙂🙂", "mug 🎁", "12345", "", "Хлопковая рубашка",
    "Samsung Galaxy เคสโทรศัพท์กันกระแทกแบบใสพร้อมขาตั้ง", "x " * 900 + "🙂", "🙂 " + "x " * 900,
]  # fmt: skip


@pytest.mark.parametrize("model", [MINILM, STATIC])
def test_finetune_stops_and_names_a_multilingual_model(model):
    encoder = load_encoder(model)
    for texts in FOREIGN.values():
        with pytest.raises(EncoderError, match=r"cannot read this text.*paraphrase-multilingual"):
            finetune(texts, tiny.EDGES, encoder)
    encoder.require_readable(
        ["Crème brûlée", "Größe XL", "Samsung чехол for Galaxy S24 Ultra Plus"]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "is_multilingual"),
    [("google-bert/bert-base-multilingual-cased", True), ("FacebookAI/roberta-base", False)],
)
def test_the_vocabulary_decides_which_scripts_are_readable(model, is_multilingual):
    backend = tokenizers.Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer = Tokenizer.from_backend(backend, Layout(max_length=64))
    for language in ("russian", "hindi", "korean", "chinese", "telugu"):
        with nullcontext() if is_multilingual else pytest.raises(EncoderError):
            validate_readability(FOREIGN[language], tokenizer)


def test_only_text_that_cannot_be_read_gets_zeros():
    encoder = load_encoder(TINY_BERT, max_length=32, prompt="represent this product: ")
    assert encoder.encode(READABLE).any(axis=1).all()
    assert not encoder.encode([*FOREIGN["thai"], *FOREIGN["amharic"], "🙂"]).any()


@pytest.mark.parametrize(("family", "reads"), [("clip", True), ("siglip", False)])
def test_a_tokenizer_of_bytes_reads_every_script(family, reads, tmp_path):
    encoder = load_encoder(tiny.clip(tmp_path, family))
    assert encoder.encode(FOREIGN["telugu"]).any() == reads
    if reads:
        encoder.require_readable(FOREIGN["telugu"])


def test_with_both_an_unreadable_text_is_a_missing_half(tiny_vit):
    settings = EncoderSettings(TINY_BERT, "both", str(tiny_vit))
    encoder = open_encoder(settings, ComputeSettings(precision="fp32").resolve())
    items = [(text, picture(0)) for text in FOREIGN["thai"]]
    tiny.assert_close(encoder.encode(items[:1]), encoder.encode([(None, picture(0))]))
    with pytest.raises(EncoderError, match="cannot read"):
        finetune(items, tiny.EDGES, encoder)


def test_a_few_foreign_rows_train_as_rows_without_text_do(tmp_path):
    texts, edges, _ = topic_graph(80)
    foreign, empty = (
        finetune(
            [*first, *texts[4:]], edges, load_encoder(tiny.bert(tmp_path), precision="fp32"),
            checkpoint="last",
        ).encode(texts)
        for first in (FOREIGN["thai"], [""] * 4)
    )  # fmt: skip
    np.testing.assert_allclose(foreign, empty, atol=1e-3)


def test_a_run_stops_before_any_verdict(pipeline, tables):
    _, edges, labels = topic_graph()
    write_tables(tables, [f"{FOREIGN['thai'][n % 4]} {n}" for n in range(240)], edges, labels)
    (failure,) = pipeline.run(raise_on_error=False).get_step_failure_events()
    assert failure.step_key == "pretrained_embeddings"
    assert "multilingual" in failure.event_specific_data.error.message
    assert pipeline.home.outputs("shop").latest("baseline_homophily") is None


def test_a_few_foreign_rows_are_counted_and_match_nothing(pipeline, tables, capsys):
    texts, edges, labels = topic_graph()
    write_tables(tables, [*FOREIGN["thai"], *texts[4:]], edges, labels)
    pipeline.set(f"encoder.model={SMALL_BERT}").run()
    assert pipeline.record("pretrained_embeddings").metrics["unreadable"] == 4
    vectors = pipeline.vectors("pretrained")
    links = StoredGraph(pipeline.file("graph", "")).edges("train", vectors.any(axis=1))
    expected = feature_homophily(vectors, np.concatenate([links, links[::-1]], axis=1))
    assert pipeline.record("baseline_homophily").metrics["train"] == pytest.approx(expected, 1e-4)
    capsys.readouterr()
    show_similar("shop", "champion", True, text="apple", k=240)
    assert capsys.readouterr().out.count('"id"') == 236
    with pytest.raises(TouchupError, match="cannot read this text"):
        show_similar("shop", "champion", True, text=FOREIGN["thai"][0])
