"""Small random models of real architectures."""

import io
import json
import string

import numpy as np
import sentencepiece
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from tests.support import WORDS

SIZES = dict(hidden_size=32, intermediate_size=48, num_hidden_layers=1, num_attention_heads=2)  # noqa: C408
TEXTS = ["A red kite.", "drum", "apple river engine " * 40, "window 12", "A red kite."]
EDGES = [[0, 1], [2, 3]]


def bert(folder, kind=transformers.BertModel):
    letters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *letters, *".:"]
    pieces += [f"##{letter}" for letter in letters]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=64).save_pretrained(folder)
    torch.manual_seed(0)
    kind(transformers.BertConfig(vocab_size=len(pieces), **SIZES)).save_pretrained(folder)
    return folder


def write_pieces(file, **special_tokens):
    sentences = [*WORDS, *TEXTS, string.ascii_lowercase, string.digits]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_writer=(model := io.BytesIO()), vocab_size=70,
        hard_vocab_limit=False, character_coverage=1, minloglevel=2, **special_tokens,
    )  # fmt: skip
    file.write_bytes(model.getvalue())
    return str(file)


def clip(folder, family="clip"):
    """With both towers, a tokenizer and an image processor, as on the hub."""
    folder.mkdir(exist_ok=True)
    if family == "clip":
        pieces = [c + end for end in ("", "</w>") for c in sorted(ByteLevel.alphabet())]
        pieces += ["<|startoftext|>", "<|endoftext|>"]
        vocabulary = {piece: number for number, piece in enumerate(pieces)}
        tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=24)
        sides = {"height": 32, "width": 32}
        processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=sides)
    else:
        tokenizer = transformers.SiglipTokenizer(
            write_pieces(folder / "spiece.model"), model_max_length=24
        )
        processor = transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32})
    text = {"vocab_size": len(tokenizer), "max_position_embeddings": 24, "bos_token_id": None}
    text |= {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    config = transformers.AutoConfig.for_model(
        family,
        text_config=SIZES | text,
        vision_config=SIZES | {"image_size": 32, "patch_size": 8},
        **({"projection_dim": 12} if family == "clip" else {}),
    )
    torch.manual_seed(0)
    for part in (transformers.AutoModel.from_config(config), tokenizer, processor):
        part.save_pretrained(folder)
    if family == "siglip":  # as published
        update_json(folder / "tokenizer_config.json", model_input_names=["input_ids"])
    return folder


def update_json(file, **changes):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=1e-4)
