"""A static model and the tiny BERT, each with a tenth of its vocabulary.

Pipeline tests load, train, save and copy their encoder many times, and the vocabulary is most of
its weights. Both read the words of the generated graphs just as the full models do.
"""

import json

from safetensors.numpy import load_file, save_file

from tests.support import SMALL_BERT, SMALL_STATIC, STATIC, TINY_BERT, WORDS
from touchup_pipeline.encoders.hub import model_folder

COMMON_TOKEN_COUNT = 1_500  # the vocabulary starts with its characters and its commonest words
STATIC_DIMENSION = 64  # the columns are principal components, in descending order
BERT_EMBEDDINGS = "bert.embeddings.word_embeddings.weight"


def select_tokens(source):
    """Return the tokens to keep, by their row in the source model."""
    words = {*WORDS, "kite", "fresh"}
    tokens = enumerate((source / "vocab.txt").read_text().splitlines())
    used_tokens = [(row, token) for row, token in tokens if not token.startswith("[unused")]
    return {
        row: token
        for rank, (row, token) in enumerate(used_tokens)
        if rank < COMMON_TOKEN_COUNT
        or token in words
        or (token.isascii() and len(token.removeprefix("##")) == 1)
        or (token.isdecimal() and len(token) <= 3)
    }


def write_small_models():
    for name, directory, write_model in (
        (TINY_BERT, SMALL_BERT, write_bert),
        (STATIC, SMALL_STATIC, write_static_model),
    ):
        source = model_folder(name)
        tokens = select_tokens(source)
        vocabulary, file = "\n".join(tokens.values()), directory / "vocab.txt"
        if not (file.exists() and file.read_text() == vocabulary):
            directory.mkdir(parents=True, exist_ok=True)
            write_model(source, tokens, directory)
            file.write_text(vocabulary)


def write_bert(source, tokens, directory):
    weights = load_file(source / "model.safetensors")
    weights = {name: weight for name, weight in weights.items() if name.startswith("bert.")}
    weights[BERT_EMBEDDINGS] = weights[BERT_EMBEDDINGS][list(tokens)]
    config = json.loads((source / "config.json").read_text()) | {"vocab_size": len(tokens)}
    save_file(weights, directory / "model.safetensors", {"format": "pt"})
    (directory / "config.json").write_text(json.dumps(config))


def write_static_model(source, tokens, directory):
    table = load_file(source / "model.safetensors")["embeddings"]
    small_table = table[list(tokens), :STATIC_DIMENSION].copy()
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    tokenizer["model"]["vocab"] = {token: row for row, token in enumerate(tokens.values())}
    save_file({"embeddings": small_table}, directory / "model.safetensors")
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    (directory / "config.json").write_text('{"model_type": "model2vec", "normalize": true}')
