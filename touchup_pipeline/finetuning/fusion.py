"""Choose how much images count in an encoder of both modalities."""

import torch

from touchup_pipeline.encoders.base import Encoder
from touchup_pipeline.encoders.both import BothEncoder
from touchup_pipeline.evaluation.ranking import Validation
from touchup_pipeline.graph.indexing import Vectors

IMAGE_SHARES = (0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95)


def best_mrr(
    encoder: Encoder, vectors: Vectors, validation: Validation
) -> tuple[float, float | None]:
    """The validation MRR, and for an encoder of both modalities the images' share that gives it."""
    device = encoder.device.target
    if not isinstance(encoder, BothEncoder):
        return validation.cosine_mrr(vectors, device), None
    vectors = vectors if len(vectors) == len(validation.nodes) else vectors[validation.nodes]
    return max(
        (validation.cosine_mrr(with_image_share(encoder, vectors, share), device), share)
        for share in IMAGE_SHARES
    )


def with_image_share(encoder: BothEncoder, vectors: Vectors, share: float) -> Vectors:
    return encoder.mixed(torch.tensor(vectors), share).numpy()
