"""Models with random weights, saved as folders, so that nothing is downloaded."""

from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor

from touchup_pipeline.encoders.static_files import save_static_model
from touchup_pipeline.encoders.static_model import StaticModel

TEXT_KINDS = ("bert", "roberta", "distilbert", "mpnet", "deberta-v2", "modernbert")

# Large weights sharpen attention, so that a token which sees the wrong ones shows.
_SMALL = {
    "hidden_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "intermediate_size": 128,
    "initializer_range": 0.08,
}
_PECULIAR = {
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "distilbert": {"hidden_dim": 128},
    "modernbert": {"local_attention": 16},
}


def save_text_model(kind: str, folder: Path, tokenizer, small: bool) -> Path:
    """Unless `small`, it has the architecture's base size."""
    sizes = _SMALL | _PECULIAR.get(kind, {}) if small else {}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **sizes
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_static_encoder(directory: Path, tokenizer, small: bool) -> Path:
    """It is in sentence-transformers' layout, which needs no model2vec-rs."""
    shape = (len(tokenizer), 64 if small else 256)
    table = np.random.default_rng(0).standard_normal(shape, np.float32)
    model = StaticModel(table, tokenizer.backend_tokenizer.to_str(), "sentence-transformers", True)
    save_static_model(model, directory)
    return directory


def save_vit(folder: Path, small: bool) -> Path:
    torch.manual_seed(0)
    transformers.ViTModel(transformers.ViTConfig(**_SMALL if small else {})).save_pretrained(folder)
    transformers.ViTImageProcessorPil().save_pretrained(folder)
    return folder


def plain_text_vectors(model, tokenizer, texts: list[str], max_length: int) -> Tensor:
    """One padded batch through transformers, pooled by its mean."""
    inputs = tokenizer(
        texts,
        padding=True,
        truncation=True,
        max_length=max_length,
        return_token_type_ids=False,
        return_tensors="pt",
    ).to(model.device)
    weights = inputs["attention_mask"][:, :, None]
    return (model(**inputs)[0].float() * weights).sum(1) / weights.sum(1)
