"""Turn the images that a stored graph names into files that decode, and notice when they change."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from touchup_pipeline.errors import SourceError, without_credentials
from touchup_pipeline.graph.build import SourceGraph
from touchup_pipeline.graph.stored import MISSING_IMAGES_FILE, NODES_FILE, PLACEHOLDER
from touchup_pipeline.sources.dump import Dump
from touchup_pipeline.sources.files import names
from touchup_pipeline.sources.images import problems
from touchup_pipeline.sources.images.cache import ImageCache
from touchup_pipeline.sources.images.resolve import TITLE_CHARACTERS, ImageResolver, placeholders
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.storage.artifacts import IMAGE_STATS
from touchup_pipeline.storage.fingerprint import stats_fingerprint
from touchup_pipeline.storage.outputs import StageOutput

_PATHS_FILE = "image_paths.parquet"
_SCHEMA = dict.fromkeys(("image", "file", "digest", "problem"), pl.String)


def settle_images(
    graph: SourceGraph, dump: Dump, source: SourceSettings, cache: Path, folder: Path
) -> tuple[SourceGraph, str]:
    """The graph with files for images, and a digest of the files' sizes and times."""
    resolver = ImageResolver(ImageCache(cache), source.private_image_hosts, dump.kind == "tables")
    nodes = graph.nodes
    named = nodes["image"].drop_nulls().to_list()
    distinct = list(dict.fromkeys(named))
    paths = [name for name in distinct if resolver.is_path(name)]
    pl.DataFrame({"path": paths}, {"path": pl.String}).write_parquet(folder / _PATHS_FILE)
    stats = stats_fingerprint(paths)  # first, so that a write during the check is noticed later
    found = resolver.resolve(distinct)
    rows = [(name, it.file, it.digest, it.problem) for name, it in found.items()]
    titles = nodes.select("image", pl.col("text").str.head(TITLE_CHARACTERS)).drop_nulls()
    shared = pl.Series(list(placeholders(titles.iter_rows(), found)), dtype=pl.String)
    is_shared = pl.col("digest").is_in(shared.implode())
    nodes = nodes.join(
        pl.DataFrame(rows, _SCHEMA, orient="row"), on="image", how="left", maintain_order="left"
    ).with_columns(problem=pl.when(is_shared).then(pl.lit(PLACEHOLDER)).otherwise("problem"))
    missing = nodes.filter(pl.col("problem").is_not_null()).select("id", "image", "problem")
    _refuse_mostly_missing(missing, len(named), dump)
    usable = pl.when(pl.col("problem").is_null())
    nodes = nodes.with_columns(image=usable.then("file"), image_digest=usable.then("digest"))
    missing = pl.concat([missing, graph.missing_images])
    return replace(graph, nodes=nodes, missing_images=missing), stats


def image_stats(folder: Path) -> str:
    return stats_fingerprint(pl.read_parquet(folder / _PATHS_FILE)["path"])


def images_unchanged(graph: StageOutput, source: SourceSettings, cache: Path) -> bool:
    """No file was written or removed, and no image that was out of reach can be had now."""
    folder, record = graph.folder, graph.record
    if IMAGE_STATS not in record.tags:
        return True
    files = pl.read_parquet(folder / NODES_FILE, columns=["image"])["image"].drop_nulls()
    if image_stats(folder) != record.tags[IMAGE_STATS] or not all(Path(f).exists() for f in files):
        return False
    resolver = ImageResolver(ImageCache(cache), source.private_image_hosts, local_files=False)
    missing = pl.read_parquet(folder / MISSING_IMAGES_FILE)
    urls = missing.filter(pl.col("problem").is_in(problems.TRANSIENT))["image"].unique().to_list()
    return all(image.problem for image in resolver.resolve(urls).values())


def _refuse_mostly_missing(missing: pl.DataFrame, named: int, dump: Dump) -> None:
    if 2 * len(missing) <= named:
        return
    counts = missing["problem"].value_counts(sort=True).rows()
    commonest = counts[0][0]
    example = without_credentials(missing.filter(problem=commonest)["image"][0])
    causes = ", ".join(f"{count:,} {problem}" for problem, count in counts)
    raise SourceError(
        f"{names(dump.nodes)}: {len(missing):,} of the {named:,} images are missing ({causes}), "
        f"such as {example[:200]}. {problems.ADVICE.get(commonest, '')}".rstrip()
    )
