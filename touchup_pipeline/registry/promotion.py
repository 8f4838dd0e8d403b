"""The rules by which a version becomes the champion."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from mlflow.entities.model_registry import ModelVersion

from touchup_pipeline.evaluation.protocol import (
    MODEL_VALIDATION,
    held_out_ranking,
    validation_targets,
)
from touchup_pipeline.evaluation.ranking import LinkRanking, Values
from touchup_pipeline.evaluation.results import paired_interval
from touchup_pipeline.evaluation.verdict import MIN_EXAMPLES
from touchup_pipeline.recommender.build import RecommenderBuilder
from touchup_pipeline.recommender.nearest import VectorSearch
from touchup_pipeline.recommender.ranker import Ranker
from touchup_pipeline.registry.aliases import promote
from touchup_pipeline.registry.collapse import MeanCosines, is_collapsed
from touchup_pipeline.registry.lineage import EncoderLineage, JointLineage, joint_lineage
from touchup_pipeline.registry.versions import CHALLENGER, CHAMPION, Versions
from touchup_pipeline.runtime.wording import counted

LOSSES_TAG = "confirmed_losses"
"""A rejected version's tag: JSON with its score divided by the incumbent's, wherever it lost."""
SCORE_RATIO_TOLERANCE = 0.03
"""How much lower than a rejected version's that ratio may be for a version to be promoted."""


@dataclass(frozen=True)
class Contender:
    """The new version, or an incumbent: the pretrained encoder or the champion."""

    name: str
    search: VectorSearch
    ranker: Ranker
    lineage: EncoderLineage | None = None


@dataclass(frozen=True)
class Comparison:
    """The new version's and an incumbent's score on validation."""

    incumbent: str
    links: str
    """`warm` or `cold`."""
    output: str
    """`recommender`, or `cosine`, since the vectors are served too."""
    metric: str
    """`mrr`, or for a log `ndcg_at_20`."""
    num_links: int
    new: float
    old: float
    margin: float
    """Half the width of the paired 95% interval on the difference."""
    log_rank_change: float
    """The mean of log(new rank / old rank) of the targets. It is positive if they rank worse."""
    log_rank_margin: float

    @property
    def is_worse(self) -> bool:
        return self.describe_loss() is not None

    def describe_loss(self) -> str | None:
        """Return the test that confirms a lower score, with its figures, or None if none does.

        A few first ranks make the metric noisy, so the logarithm of the ranks is tested too.
        """
        if self.old - self.new > self.margin:
            return f"{self}, a loss that exceeds this 95% margin"
        if self.new >= self.old or self.log_rank_change <= self.log_rank_margin:
            return None
        low, mean, high = np.exp(self.log_rank_change + self.log_rank_margin * np.arange(-1, 2))
        return (
            f"its ranks of the targets are {mean:.3f} times as high (geometric mean, 95% interval "
            f"{low:.3f} to {high:.3f}), with {self._format_scores()} on {self.examples}"
        )

    @property
    def metric_name(self) -> str:
        incumbent = self.incumbent.removeprefix("the ").replace(" ", "_")
        return f"{self.links}_{self.output}_{self.metric}_over_{incumbent}"

    @property
    def interval(self) -> str:
        """Links that all come from one item or order give none."""
        return f" ±{self.margin:.3f}" if np.isfinite(self.margin) else ""

    @property
    def examples(self) -> str:
        items = "linked" if self.links == "warm" else "new"
        return f"{counted(self.num_links, 'validation link')} of {items} items"

    def __str__(self) -> str:
        return f"{self._format_scores()}{self.interval} on {self.examples}"

    def _format_scores(self) -> str:
        metric = "MRR" if self.metric == "mrr" else "NDCG@20"
        return f"{self.output} {metric} {self.new:.3f} against {self.old:.3f}"


def is_due(versions: Versions, encoder_fingerprint: str) -> bool:
    """Deciding on the same encoder again would undo an alias that someone has moved since."""
    return versions.last_compared() != encoder_fingerprint or not versions.find(CHAMPION)


def is_eligible(versions: Versions, version: ModelVersion) -> bool:
    champion = versions.find(CHAMPION)
    return not champion or not (
        champion.version == version.version or versions.is_rolled_back(version)
    )


def compare(
    builder: RecommenderBuilder,
    contenders: Sequence[Contender],
    incumbent: Contender,
    device: torch.device,
) -> list[list[Comparison]]:
    """Compare each contender on each kind of validation link that none of them trained on."""
    sides = (incumbent, *contenders)
    lineage = joint_lineage([side.lineage for side in sides if side.lineage])
    rankers = _fit_on_common_links(builder, sides, lineage)
    comparisons: list[list[Comparison]] = [[] for _ in contenders]
    for links in ("warm", "cold"):
        ranking = held_out_ranking(
            builder.graph, "valid", MODEL_VALIDATION, links == "cold", lineage
        )
        if ranking is None:
            continue
        scorers = {
            "recommender": (
                builder.scorer(side.search, ranker, "valid", ranking)
                for side, ranker in zip(sides, rankers, strict=True)
            ),
            "cosine": (ranking.cosine(s.search.vectors, device) for s in sides),
        }
        for output, of_sides in scorers.items():
            other, *owns = map(ranking.evaluate, of_sides)
            for found, own in zip(comparisons, owns, strict=True):
                found.append(
                    Comparison(incumbent.name, links, output, *paired_test(own, other, ranking))
                )
    return comparisons


def _fit_on_common_links(
    builder: RecommenderBuilder, contenders: Sequence[Contender], lineage: JointLineage | None
) -> list[Ranker]:
    """Return a ranker for each contender, fitted on the validation links outside `lineage`.

    A ranker that was fitted on exactly the compared links would beat one that was fitted on more.
    """
    graph = builder.graph
    if lineage and (validation_targets(graph, lineage) != validation_targets(graph)).nnz:
        return [builder.fit(contender.search, lineage) for contender in contenders]
    return [contender.ranker for contender in contenders]


def paired_test(
    own: dict[str, Values], other: dict[str, Values], ranking: LinkRanking
) -> tuple[str, int, float, float, float, float, float]:
    """Return the fields of a `Comparison` from `metric` on."""
    metric = "ndcg_at_20" if "ndcg_at_20" in own else "mrr"
    change, log_rank_change = (
        paired_interval(differences[None], ranking.clusters)
        for differences in (own[metric] - other[metric], np.log(other["mrr"] / own["mrr"]))
    )
    return (
        metric,
        ranking.num_links,
        float(own[metric].mean()),
        float(other[metric].mean()),
        change.get("high", np.inf) - change["mean"],
        log_rank_change["mean"],
        log_rank_change.get("high", np.inf) - log_rank_change["mean"],
    )


def decide(
    versions: Versions,
    version: ModelVersion,
    comparisons: list[Comparison],
    cosines: MeanCosines,
    note: str = "",
) -> None:
    """Make `version` the champion or the challenger, and record the reason."""
    champion = versions.find(CHAMPION)
    refusal = (
        _check_collapse(cosines)
        or _check_losses(comparisons)
        or _check_rejected_versions(versions, version, comparisons)
        or _check_link_count(comparisons, champion, cosines)
    )
    reason = refusal or _reason_to_promote(comparisons)
    versions.give_reason(version, "; ".join(filter(None, (reason, note))))
    if refusal:
        ratios = {c.metric_name: c.new / c.old for c in comparisons if c.is_worse}
        versions.tag(version, **{LOSSES_TAG: json.dumps(ratios)})
        versions.give_alias(CHALLENGER, version)
    else:
        promote(versions, version)


def name_of(version: ModelVersion) -> str:
    return f"version {version.version}"


def size_note(new: Contender, champion: Contender) -> str:
    before, after = champion.search.vectors.shape[1], new.search.vectors.shape[1]
    return (
        ""
        if before == after
        else f"its vectors have {after} dimensions, and those of {champion.name} have {before}"
    )


def _check_collapse(cosines: MeanCosines) -> str | None:
    if not is_collapsed(cosines.new, cosines.pretrained):
        return None
    return (
        f"worse than the pretrained encoder: its vectors have collapsed to a mean pairwise cosine "
        f"of {cosines.new:.3f}, against {cosines.pretrained:.3f}"
    )


def _check_losses(comparisons: list[Comparison]) -> str | None:
    for comparison in comparisons:
        if loss := comparison.describe_loss():
            return f"worse than {comparison.incumbent}: {loss}"
    return None


def _check_rejected_versions(
    versions: Versions, version: ModelVersion, comparisons: list[Comparison]
) -> str | None:
    """Reject a score clearly below one that was rejected while the current champion was served.

    A version that differs more from the incumbent has a wider interval, which can hide more loss.
    """
    champion, challenger = versions.find(CHAMPION), versions.find(CHALLENGER)
    if champion is None:
        return None
    rejected_versions = [v for v in versions.all() if int(v.version) > int(champion.version)]
    for rejected in [*rejected_versions, *filter(None, [challenger])]:
        if str(rejected.version) == str(version.version):
            continue
        ratios = json.loads(rejected.tags.get(LOSSES_TAG, "{}"))
        for comparison in comparisons:
            ratio = ratios.get(comparison.metric_name, 0)
            if comparison.new < (ratio - SCORE_RATIO_TOLERANCE) * comparison.old:
                return (
                    f"worse than {comparison.incumbent}: {comparison}, which is "
                    f"{1 - comparison.new / comparison.old:.0%} lower, and {name_of(rejected)} "
                    f"was rejected for {1 - ratio:.0%}"
                )
    return None


def _check_link_count(
    comparisons: list[Comparison], champion: ModelVersion | None, cosines: MeanCosines
) -> str | None:
    """A champion stays unless enough links compare the two, or it has collapsed itself."""
    if champion is None or is_collapsed(cosines.champion, cosines.pretrained):
        return None
    name = name_of(champion)
    comparisons = [comparison for comparison in comparisons if comparison.incumbent == name]
    if not comparisons:
        return (
            f"it cannot be compared with {name}, which cannot read this graph or has "
            "no validation link left that it did not train on"
        )
    if any(c.num_links >= MIN_EXAMPLES and np.isfinite(c.margin) for c in comparisons):
        return None
    links = counted(max(comparison.num_links for comparison in comparisons), "validation link")
    return (
        f"it cannot be compared with {name} on {links}; that takes {MIN_EXAMPLES}, "
        "from more than one item or order"
    )


def _reason_to_promote(comparisons: list[Comparison]) -> str:
    if not comparisons:
        return "there is no validation link to judge it by"
    last = comparisons[-1].incumbent
    shown = [c for c in comparisons if (c.incumbent, c.output) == (last, "recommender")]
    num_links = max(comparison.num_links for comparison in shown)
    if num_links < MIN_EXAMPLES:
        return f"{counted(num_links, 'validation link')} cannot tell it from {last}"
    return f"not clearly worse than {last}: {', and '.join(map(str, shown))}"
