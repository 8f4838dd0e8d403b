"""The first thing to know of a version: whether its recommender is worth serving, and why."""

from collections.abc import Mapping

from touchup_pipeline.evaluation.verdict import MIN_EXAMPLES
from touchup_pipeline.report.tables import (
    METRICS,
    Comparison,
    Score,
    benchmark_scores,
    comparisons,
    display_name,
)
from touchup_pipeline.runtime.wording import counted
from touchup_pipeline.storage.outputs import StageOutput

_QUERIES = {"link": "linked items", "cold": "new items"}


def format_headlines(
    outputs: Mapping[str, StageOutput], version: str | None = None, is_pretrained: bool = False
) -> list[str]:
    """Return a line for linked items and one for new items, or else one on node classification.

    Each line names the version that it describes, so it stays true when the champion changes.

    Args:
        outputs: The outputs of the run that evaluated the version.
        version: The version's number. The default is the one that `outputs` registered.
        is_pretrained: Whether the version is the run's pretrained encoder.
    """
    if version is None and (registration := outputs.get("registered_encoder")):
        version = registration.record.tags["version"]
    owner = f"version {version}'s" if version else "this run's"
    results = comparisons(outputs, brief=True)
    leads = {s.task: s for s in benchmark_scores(outputs, brief=True) if s.features == "lead"}
    lines = [
        _describe_recommender(result, leads[result.change.task], owner, is_pretrained)
        for result in results
        if result.change.model == "recommender"
    ]
    return lines or [
        _describe_classifier(result, owner, is_pretrained)
        for result in results
        if (result.change.task, result.change.model) == ("node", "none")
    ]


def _describe_recommender(
    comparison: Comparison, lead: Score, owner: str, is_pretrained: bool
) -> str:
    score = comparison.pretrained if is_pretrained else comparison.refreshed
    count = lead.examples or 0
    is_log = score.metric != "mrr"
    queries = "all items" if is_log and score.task == "link" else _QUERIES[score.task]
    examples = f"{count:,} test queries" if is_log and count != 1 else counted(count, "test link")
    if count < MIN_EXAMPLES:
        return f"For {queries}, {examples} cannot tell how good {owner} recommender is."
    sentence = (
        f"For {queries}, {owner} recommender has {METRICS[score.metric]} {score.mean:.3f} on "
        f"{examples}, against {comparison.refreshed.mean - lead.mean:.3f} for the best simple "
        f"baseline ({display_name(str(lead.baseline))})"
    )
    if is_pretrained:  # `lead` has an interval only for the finetuned encoder
        return f"{sentence}."
    caveat = "" if lead.is_clear else ", which may be chance"
    return f"{sentence}{caveat}. {_describe_change(comparison.change)}"


def _describe_classifier(comparison: Comparison, owner: str, is_pretrained: bool) -> str:
    score = comparison.pretrained if is_pretrained else comparison.refreshed
    examples = counted(score.examples or 0, "test node")
    if (score.examples or 0) < MIN_EXAMPLES:
        return f"{examples} cannot tell how good {owner} vectors are."
    sentence = f"A linear probe of {owner} vectors has accuracy {score.mean:.3f} on {examples}."
    return sentence if is_pretrained else f"{sentence} {_describe_change(comparison.change)}"


def _describe_change(change: Score) -> str:
    interval = f"{abs(change.mean):.3f} ±{change.margin or 0:.3f}"
    if not change.is_clear:
        signed = f"{change.mean:+z.3f} ±{change.margin or 0:.3f}"
        return f"Finetuning adds nothing measurable to it ({signed})."
    return f"Finetuning {'adds' if change.mean > 0 else 'costs'} {interval}."
