"""What a homophily score says of finetuning."""

MIN_EXAMPLES = 30
"""Fewer links or nodes than this get their metrics, but no verdict."""

# The paper's four graphs, which all gained, start between 0.137 and 0.223.
LOW = 0.25
HIGH = 0.6


def verdict(score: float | None, edges: int, noun: str = "validation edges") -> str:
    if edges < MIN_EXAMPLES:
        return (
            f"Too few {noun} ({edges}) to say whether finetuning will help: "
            f"a verdict takes {MIN_EXAMPLES}."
        )
    if score is None:
        return "Homophily is undefined here, so it cannot say whether finetuning will help."
    if score < LOW:
        return (
            f"Linked nodes get largely unrelated vectors (homophily {score:.2f}): "
            "finetuning is likely to help."
        )
    if score < HIGH:
        return (
            f"Linked nodes get somewhat similar vectors (homophily {score:.2f}): "
            "finetuning may help."
        )
    return (
        f"Linked nodes already get similar vectors (homophily {score:.2f}): "
        "expect little from finetuning."
    )
