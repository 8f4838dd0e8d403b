"""Find an OGB set's files, in its zip or under either name of its folder, and find its text."""

from collections.abc import Sequence
from pathlib import Path

from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.files import InputFile, names
from touchup_pipeline.sources.listing import list_matching

ID_MAPPINGS = {"nodeidx2paperid": "ogbn-arxiv", "nodeidx2asin": "ogbn-products"}
LABEL_MAPPINGS = {
    "ogbn-arxiv": "labelidx2arxivcategeory",  # misspelt by the publisher
    "ogbn-products": "labelidx2productcategory",
}
TITLEABS_URL = "https://snap.stanford.edu/ogb/data/misc/ogbn_arxiv/titleabs.tsv.gz"

_SPLIT_FOLDERS = {"ogbn-arxiv": "time", "ogbn-products": "sales_ranking"}
_TEXT_STEMS = {"ogbn-arxiv": ("titleabs",), "ogbn-products": ("trn", "tst")}
_TEXT_NAMES = ("titleabs.*", "Amazon-3M*", "trn.json*", "tst.json*")
_TEXT_ORIGINS = {
    "ogbn-arxiv": f"titleabs.tsv.gz, from {TITLEABS_URL}",
    "ogbn-products": "Amazon-3M.raw.zip (or both its trn.json.gz and its tst.json.gz), from the "
    "Extreme Classification Repository at http://manikvarma.org/downloads/XC/XMLRepository.html",
}


def find_set(files: Sequence[InputFile]) -> tuple[str, tuple[InputFile, ...]] | None:
    """The name of the set among these files, and those of its files that the graph needs."""
    mappings = sorted((f for f in files if f.stem in ID_MAPPINGS), key=lambda f: not f.member)
    if not mappings:
        return None
    if len({mapping.stem for mapping in mappings}) > 1:
        raise SourceError(f"{names(mappings)}: two OGB sets. Give the path of one.")
    kind, root = ID_MAPPINGS[mappings[0].stem], mappings[0].location.parents[1]
    needed = [
        *(f"raw/{stem}" for stem in ("edge", "node-label", "num-node-list", "num-edge-list")),
        *(f"mapping/{stem}" for stem in (mappings[0].stem, LABEL_MAPPINGS[kind])),
        *(f"split/{_SPLIT_FOLDERS[kind]}/{split}" for split in ("train", "valid", "test")),
    ]
    present = {file.location.with_name(file.stem): file for file in files}
    if missing := [f"{name}.csv.gz" for name in needed if root / name not in present]:
        raise SourceError(f"{root}: this copy of {kind} lacks {', '.join(missing)}")
    found = (present.get(root / name) for name in [*needed, "raw/node-feat"])
    return kind, tuple(file for file in found if file)


def refuse_other_sets(files: Sequence[InputFile]) -> None:
    for file in files:
        if file.stem == "num-node-list" and file.location.parent.name == "raw":
            raise SourceError(
                f"{file.location.parents[1]}: this OGB set is not supported. touchup reads only "
                f"{' and '.join(ID_MAPPINGS.values())}, with their `mapping` folders, since it "
                "needs the nodes' text. Give any other graph as tables of nodes and edges."
            )


def find_text(kind: str, files: Sequence[InputFile], folder: Path) -> tuple[InputFile, ...]:
    """The set's text: among these files, or else in `folder` or the one above it."""
    text = {file.stem: file for file in files}
    for place in (folder, folder.parent):
        if not all(stem in text for stem in _TEXT_STEMS[kind]):
            text = {f.stem: f for name in _TEXT_NAMES for f in list_matching(place, name)} | text
    if not all(stem in text for stem in _TEXT_STEMS[kind]):
        raise SourceError(
            f"{folder}: {kind} comes without its text. Put in this folder {_TEXT_ORIGINS[kind]}"
        )
    return tuple(text[stem] for stem in _TEXT_STEMS[kind])
