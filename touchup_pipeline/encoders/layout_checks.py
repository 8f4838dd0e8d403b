"""Refuse each sentence-transformers setting that would make its vectors differ from ours."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import EncoderError

Supported = Mapping[str, tuple[Any, ...]]
"""The values that each setting may have."""

ANY = ()
_UNSET: tuple[Any, ...] = (None, {}, {"trust_remote_code": True}, {"trust_remote_code": False})
_POOLED_VECTOR = dict.fromkeys(
    ("module_input_name", "module_output_name"), (None, "sentence_embedding")
)

MODEL: Supported = {
    **dict.fromkeys(("__version__", "requirements", "similarity_fn_name"), ANY),
    **dict.fromkeys(("prompts", "default_prompt_name", "truncate_dim"), ANY),
    "model_type": ("SentenceTransformer",),
}
TRANSFORMER: Supported = {
    **dict.fromkeys(("max_seq_length", "do_lower_case", "unpad_inputs"), ANY),
    **dict.fromkeys(("query_length", "document_length"), ANY),  # a plain `encode` reads neither
    **dict.fromkeys(("model_args", "tokenizer_args", "config_args"), _UNSET),
    **dict.fromkeys(("model_kwargs", "processor_kwargs", "config_kwargs"), _UNSET),
    **dict.fromkeys(("processing_kwargs", "query_expansion", "tokenizer_name_or_path"), _UNSET),
    "transformer_task": ("feature-extraction",),
    "modality_config": (
        {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    ),
    "module_output_name": ("token_embeddings",),
}
POOLING: Supported = dict.fromkeys(
    ("embedding_dimension", "word_embedding_dimension", "pooling_mode", "include_prompt"), ANY
)
HEADS: Mapping[str, Supported] = {
    "Normalize": _POOLED_VECTOR,
    "Dense": {
        **dict.fromkeys(("in_features", "out_features", "bias", "activation_function"), ANY),
        **_POOLED_VECTOR,
        "use_residual": (False,),
    },
}


def refuse_unsupported(file: Path, settings: Mapping[str, Any], supported: Supported) -> None:
    for key, value in settings.items():
        if key in supported and (supported[key] is ANY or value in supported[key]):
            continue
        is_chat = key == "modality_config" and "message" in value
        cause = "wraps each text in a chat template" if is_chat else f"sets {key} to {value!r}"
        raise EncoderError(
            f"{file} {cause}, which touchup does not apply, so its vectors would differ from "
            "those of sentence-transformers. Choose another model."
        )
