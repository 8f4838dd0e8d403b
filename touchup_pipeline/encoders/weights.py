"""Load a transformers model whose weights all come from its checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from ..errors import EncoderError

_NEVER_USED = ("mask_token", "num_batches_tracked")


@contextmanager
def quietly() -> Iterator[None]:
    """Hide transformers' progress bar, and its report of weights that the encoder does not use."""
    logging = transformers.logging
    verbosity = logging.get_verbosity()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def load_backbone(folder: Path) -> tuple[Any, list[str]]:
    """Return the model in fp32, and the names of the weights that its checkpoint lacks."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    with quietly():
        model, info = _model_class(config).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    # A .bin file keeps its tensors' strides, and fused optimizers step through memory in order.
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.contiguous()
    return model, sorted(info["missing_keys"])


def refuse_missing(folder: Path, missing: list[str], *, uses_pooler: bool) -> None:
    """transformers initializes missing weights at random, so no two loads would agree."""
    used = [
        name
        for name in missing
        if not name.endswith(_NEVER_USED) and (uses_pooler or not name.startswith("pooler."))
    ]
    if used:
        raise EncoderError(
            f"The checkpoint in {folder} lacks {len(used)} of the weights that its config.json "
            f"describes, such as {used[0]}. Save or download the whole model again."
        )


def _model_class(config: Any) -> Any:
    architecture = (config.architectures or [""])[0]
    if architecture.endswith("WithProjection"):  # one of CLIP's towers; AutoModel drops the rest
        return getattr(transformers, architecture)
    if hasattr(config, "num_decoder_layers"):  # of a T5, the encoder alone
        return transformers.AutoModelForTextEncoding
    return transformers.AutoModel
