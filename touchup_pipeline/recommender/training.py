"""Fit the ranker to the links of the validation split."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from touchup_pipeline.graph.indexing import Nodes, ragged_range
from touchup_pipeline.recommender.candidates import Retriever, Selection
from touchup_pipeline.recommender.ranker import Ranker
from touchup_pipeline.recommender.signals import compute_signals

MAX_QUERIES = 3_000
HIDDEN_UNITS = 32
STEPS, BATCH_SIZE, LEARNING_RATE = 400, 64, 0.02
LINEAR_DECAY, HIDDEN_DECAY = 2.0, 4.0
PRIOR = {
    "cosine": 0.5,
    "words": 0.3,
    "walk_2": 0.3,
    "walk_3": 0.2,
    "vector_lookalikes": 0.2,
    "word_lookalikes": 0.2,
    "together_share": 0.7,
}
"""The linear weights that training starts from, and that weight decay pulls toward."""


def fit_ranker(retriever: Retriever, targets: csr_array, linked: bool, seed: int = 0) -> Ranker:
    r"""Fit a ranker by softmax cross-entropy over each query's own candidates.

    .. math::
        L = -\sum_{q} \sum_{c} t_{qc} \log \frac{\exp(s_{qc})}{\sum_{c'} \exp(s_{qc'})}

    The candidates are the very ones that are ranked when serving, so no sampling needs correcting.

    Args:
        retriever: It must know nothing of the targets.
        targets: The weight t of each held-out link, of shape `[N, N]`.
        linked: Whether existing neighbors are candidates.
        seed: Chooses the queries, the first weights and the batches.

    Returns:
        The ranker. With few links, the weight decay keeps it near `PRIOR`.
    """
    rng = np.random.default_rng(seed)
    sources = rng.permutation(np.flatnonzero(np.diff(targets.indptr)))[:MAX_QUERIES]
    if len(sources) < BATCH_SIZE:  # more queries give the signals their scale
        sources = np.union1d(sources, rng.permutation(retriever.num_nodes)[:BATCH_SIZE])
    names, x, is_real, weights = _examples(retriever, np.sort(sources), targets, linked)
    mean, scale = x[is_real].mean(0).nan_to_num(), x[is_real].std(0).nan_to_num()
    scale = scale.where(scale > 1e-4, 1.0)
    # The root is a compromise between weighting queries equally and links equally.
    weights /= weights.sum(1, keepdim=True).clamp(min=1).sqrt()
    useful = weights.any(1)
    prior = torch.tensor([PRIOR.get(name, 0.0) for name in names])
    fitted = _fit((x[useful] - mean) / scale, is_real[useful], weights[useful], prior, seed)
    return Ranker(names, mean.numpy(), scale.numpy(), *(p.detach().numpy() for p in fitted))


def _examples(
    retriever: Retriever, sources: Nodes, targets: csr_array, linked: bool
) -> tuple[list[str], Tensor, Tensor, Tensor]:
    """The signals' names and values [Q, C, S], which candidates are real, and their weights."""
    nodes, sizes, parts = [], [], []
    for found in retriever.blocks(sources, Selection(linked=linked)):
        signals = compute_signals(retriever, found)
        parts.append(np.stack(list(signals.values()), axis=1))
        nodes.append(found.candidates.indices)
        sizes.append(found.candidates.sizes)
    names, counts = list(signals), np.concatenate(sizes)
    rows, columns = ragged_range(counts)
    x = np.zeros((len(sources), counts.max(), len(names)), np.float32)
    weights = np.zeros(x.shape[:2], np.float32)
    if len(rows):
        x[rows, columns] = np.concatenate(parts)
        weights[rows, columns] = targets[sources[rows], np.concatenate(nodes)]
    is_real = np.arange(x.shape[1]) < counts[:, None]
    return names, torch.from_numpy(x), torch.from_numpy(is_real), torch.from_numpy(weights)


@torch.enable_grad()
def _fit(x: Tensor, is_real: Tensor, weights: Tensor, prior: Tensor, seed: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    hidden = torch.randn(len(prior), HIDDEN_UNITS, generator=generator) / len(prior) ** 0.5
    parameters = [prior.clone(), hidden, torch.zeros(HIDDEN_UNITS), torch.zeros(HIDDEN_UNITS)]
    if not len(x):
        return parameters
    linear, hidden, bias, output = (parameter.requires_grad_() for parameter in parameters)
    optimizer = torch.optim.Adam(parameters, LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, STEPS)
    total = weights.sum()
    for batch in torch.randint(len(x), (STEPS, min(BATCH_SIZE, len(x))), generator=generator):
        inputs = x[batch]
        scores = (
            inputs @ linear + torch.nn.functional.linear(inputs, hidden.T, bias).relu_() @ output
        )
        log_probabilities = scores.masked_fill(~is_real[batch], -1e4).log_softmax(1)
        loss = -(weights[batch] * log_probabilities).sum() * len(x) / len(batch)
        loss += LINEAR_DECAY * (linear - prior).square().sum()
        loss += HIDDEN_DECAY * (hidden.square().sum() + output.square().sum())
        optimizer.zero_grad()
        (loss / total).backward()
        optimizer.step()
        schedule.step()
    return parameters
