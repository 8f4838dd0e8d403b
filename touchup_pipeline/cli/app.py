"""The commands and their options. Each imports its work when called, to keep `--help` quick."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from touchup_pipeline.errors import TouchupError, is_full_disk
from touchup_pipeline.runtime.memory import tune_own_process
from touchup_pipeline.runtime.quiet import QUIET_LIBRARIES

app = typer.Typer(
    help="Finetune a pretrained encoder on a graph's edges, so that linked nodes get like vectors.",
    epilog="All state lives in $TOUCHUP_HOME, by default ./.touchup.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Until = Annotated[
    str, typer.Option(metavar="ASSET", help="Stop after this asset, such as baseline_homophily.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Record a setting, such as finetune.epochs=5."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the results as one JSON object.")]

AcceptSmaller = Annotated[
    bool,
    typer.Option(
        "--accept-smaller-graph", help="Serve this graph, though it has lost many items or edges."
    ),
]

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A dump, a folder of tables, a URL, a dataset file, a preset or a dataset's name.",
    ),
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The dataset's name.")]
Version = Annotated[
    str, typer.Option(metavar="NUMBER|ALIAS", help="The registered version to use.")
]
Count = Annotated[int, typer.Option("-k", min=1, help="How many items to list.")]
Unlinked = Annotated[bool, typer.Option("--unlinked", help="Leave out existing neighbors.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=VALUE", help="List only items with this value. It may repeat."),
]
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="Never list this item. It may repeat.")
]


@app.command()
def demo(
    until: Until = "report",
    changes: Changes = None,
    accept_smaller: AcceptSmaller = False,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline on a graph of the installed numpy, scipy, scikit-learn and pandas docs."""
    from touchup_pipeline.cli.run import demo_source, run_source

    run_source(demo_source(), None, until, changes or [], accept_smaller, as_json)


@app.command()
def run(
    source: Source,
    name: Annotated[
        str | None, typer.Option(help="The dataset's name; by default the source's.")
    ] = None,
    until: Until = "report",
    changes: Changes = None,
    accept_smaller: AcceptSmaller = False,
    as_json: AsJson = False,
) -> None:
    """Run the pipeline on a source, computing only what is out of date."""
    from touchup_pipeline.cli.run import run_source

    run_source(source, name, until, changes or [], accept_smaller, as_json)


@app.command()
def homophily(
    source: Source,
    features: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own vectors, as .npy or as parquet with ids."),
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting, such as encoder.model=NAME."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how alike the vectors of linked nodes are, without adding a dataset."""
    from touchup_pipeline.cli.homophily import show_homophily

    show_homophily(source, features, changes or [], as_json)


@app.command()
def compare(
    name: Name,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="A setting and the values to try. It may repeat."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare settings, or else the registered versions. What is served stays as it is."""
    from touchup_pipeline.cli.compare import compare

    compare(name, grid or [], as_json)


@app.command()
def similar(
    name: Name,
    ids: Annotated[
        list[str] | None, typer.Option("--id", help="A node of the graph. Repeat it for a basket.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="A new item's text.")] = None,
    image: Annotated[Path | None, typer.Option(metavar="FILE", help="A new item's image.")] = None,
    k: Count = 10,
    unlinked: Unlinked = False,
    where: Where = None,
    exclude: Exclude = None,
    version: Version = "champion",
    as_json: AsJson = False,
) -> None:
    """List the items that go with an item, a basket, a new text or a new image."""
    from touchup_pipeline.cli.lookup import parse_where, show_similar

    filters = {"unlinked": unlinked, "where": parse_where(where), "exclude": exclude}
    show_similar(name, version, as_json, ids=ids, text=text, image=image, k=k, **filters)


@app.command()
def recommend(
    name: Name,
    file: Annotated[Path, typer.Argument(metavar="OUT", help="A .parquet or .csv file to write.")],
    k: Count = 20,
    unlinked: Unlinked = False,
    where: Where = None,
    exclude: Exclude = None,
    version: Version = "champion",
) -> None:
    """Write a table of the items that go with each item."""
    from touchup_pipeline.cli.lookup import parse_where, write_table

    write_table(
        name, version, file, k=k, unlinked=unlinked, where=parse_where(where), exclude=exclude
    )


@app.command()
def serve(
    name: Name,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on. There is no login.")
    ] = "127.0.0.1",
    version: Version = "champion",
    exposed_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--expose-column",
            metavar="COLUMN",
            help="A column that clients may see and filter by, beside id and label. It may repeat.",
        ),
    ] = None,
) -> None:
    """Answer requests for recommendations over HTTP, until Ctrl-C."""
    from touchup_pipeline.cli.serve import serve

    serve(name, version, host, port, exposed_columns or [])


@app.command()
def refresh(name: Name, accept_smaller: AcceptSmaller = False) -> None:
    """Serve the source's new items, links and column values, without training."""
    from touchup_pipeline.cli.run import refresh

    refresh(name, accept_smaller)


@app.command()
def export(
    name: Name,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the tables.")],
    unit: Annotated[
        bool, typer.Option("--unit", help="Scale each vector to length 1, for a vector database.")
    ] = False,
    version: Version = "champion",
) -> None:
    """Write the embeddings with their ids and columns, and the edges, as parquet."""
    from touchup_pipeline.cli.lookup import export

    export(name, version, folder, unit)


@app.command()
def promote(
    name: Name,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="A number or an alias.")],
) -> None:
    """Make a version the champion, whatever the comparison said."""
    from touchup_pipeline.cli.aliases import promote

    promote(name, version)


@app.command()
def rollback(
    name: Name,
    to: Annotated[
        str | None, typer.Option(metavar="VERSION", help="By default the champion before this one.")
    ] = None,
) -> None:
    """Make an earlier version the champion. No run promotes the present one again."""
    from touchup_pipeline.cli.aliases import rollback

    rollback(name, to)


@app.command()
def clean(
    versions: Annotated[
        bool, typer.Option("--versions", help="Also delete registered versions without an alias.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Free the space of superseded outputs. Whatever an alias needs is kept."""
    from touchup_pipeline.cli.clean import clean

    clean(versions, dry_run)


@app.command()
def remove(name: Name) -> None:
    """Delete a dataset's settings and outputs. Its source and its registered models stay."""
    from touchup_pipeline.cli.run import remove

    remove(name)


@app.command()
def status() -> None:
    """Show how far each dataset has come, and its main results."""
    from touchup_pipeline.cli.status import show_status

    show_status()


@app.command()
def ui(
    dagster_port: Annotated[int, typer.Option(min=1, max=65535, help="Dagster's port.")] = 3000,
    mlflow_port: Annotated[int, typer.Option(min=1, max=65535, help="MLflow's port.")] = 5000,
) -> None:
    """Serve Dagster and MLflow on this machine until Ctrl-C."""
    from touchup_pipeline.cli.ui import serve

    serve(dagster_port, mlflow_port)


def main() -> None:
    tune_own_process()
    for variable, value in QUIET_LIBRARIES.items():
        os.environ.setdefault(variable, value)
    try:
        app()
    except Exception as error:
        message = _full_disk(error)
        if message is None and not isinstance(error, TouchupError | OSError):
            raise
        message = " ".join([message or str(error), *getattr(error, "__notes__", ())])
        typer.echo(f"{typer.style('Error:', fg='red', bold=True)} {message}", err=True)
        sys.exit(1)


def _full_disk(error: Exception) -> str | None:
    """Each library reports a full disk in its own way, and SQLite only as an I/O error."""
    from touchup_pipeline.storage.home import Home

    home = Home.from_environment().root
    is_full = home.exists() and shutil.disk_usage(home).free < 2**20
    if not is_full and not is_full_disk(error):
        return None
    return (
        f"The disk is full, under {home} or the temporary folder. Free some space, perhaps with "
        "`touchup clean`, and run again: finished work is kept."
    )
