"""Features that need no pretrained encoder. Those of the structure see training edges only."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from touchup_pipeline.graph.adjacency import Adjacency
from touchup_pipeline.graph.indexing import Vectors
from touchup_pipeline.runtime.progress import progress_bar

WIDTH = 128
WALKS_PER_NODE = 10
WALK_LENGTH = 20
WINDOW = 5
WALKS_PER_STEP = 256
NEGATIVES_PER_PAIR = 5
SHARED_NEGATIVES = 64
WORD_DIMENSIONS = 256


def degree_features(adjacency: Adjacency) -> Vectors:
    """One-hot, in bins that double in width every two."""
    bins = np.round(2 * np.log2(1 + adjacency.degrees)).astype(np.int64)
    return np.eye(bins.max() + 1, dtype=np.float32)[bins]


def deepwalk_features(adjacency: Adjacency, device: torch.device) -> Vectors:
    """Skip-gram on uniform random walks. A node without edges stays at zero."""
    rng = np.random.default_rng(0)
    linked = np.flatnonzero(adjacency.degrees)
    start = np.zeros((adjacency.num_nodes, WIDTH), np.float32)
    start[linked] = 0.1 * rng.standard_normal((len(linked), WIDTH), np.float32)
    table = nn.Embedding.from_pretrained(torch.from_numpy(start), freeze=False, sparse=True).to(
        device
    )
    optimizer = torch.optim.SparseAdam(table.parameters(), lr=0.02)
    distances = (torch.arange(WALK_LENGTH)[:, None] - torch.arange(WALK_LENGTH)).abs()
    in_window = ((distances > 0) & (distances <= WINDOW)).to(device)
    origins = rng.permutation(np.repeat(linked, WALKS_PER_NODE))
    with progress_bar("DeepWalk", len(origins), "walks") as bar:
        for first in range(0, len(origins), WALKS_PER_STEP):
            steps = [origins[first : first + WALKS_PER_STEP]]
            while len(steps) < WALK_LENGTH:
                steps.append(adjacency.random_neighbors(steps[-1], rng))
            walks, others = (
                table(torch.as_tensor(nodes, device=device))
                for nodes in (np.stack(steps, 1), rng.choice(linked, SHARED_NEGATIVES))
            )
            near = F.softplus(-(walks @ walks.mT)[:, in_window]).mean()
            (near + NEGATIVES_PER_PAIR * F.softplus(walks @ others.T).mean()).backward()
            optimizer.step()
            optimizer.zero_grad()
            bar.update(len(walks))
    vectors: Vectors = table.weight.detach().cpu().numpy()
    return vectors


def bag_of_words(texts: Sequence[str]) -> Vectors:
    """TF-IDF, reduced by a truncated SVD."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # a second to import
    from sklearn.utils.extmath import randomized_svd

    counter = TfidfVectorizer(
        token_pattern=r"\w+|[^\w\s]", sublinear_tf=True, max_features=100_000, dtype=np.float32
    )
    counts = counter.fit_transform(texts)
    *_, directions = randomized_svd(counts, min(WORD_DIMENSIONS, *counts.shape), random_state=0)
    return np.asarray(counts @ directions.T, np.float32)
