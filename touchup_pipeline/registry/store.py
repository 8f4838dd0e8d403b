"""Open the MLflow store."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import requests
import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException, RestException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.entities import PagedList

from touchup_pipeline.errors import RegistryError, is_full_disk, without_credentials
from touchup_pipeline.storage.atomic import write_whole
from touchup_pipeline.storage.home import Home

# Left alone, the client tries a dead server for minutes.
_TIMEOUT, _REQUEST_SECONDS, _TRANSFER_SECONDS = "MLFLOW_HTTP_REQUEST_TIMEOUT", 20, 1_800
_PATIENCE = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    _TIMEOUT: str(_REQUEST_SECONDS),
}
_DATABASE_SERVER_SCHEMES = ("postgresql", "mysql", "mssql")
_NETWORK_ERRORS = (requests.RequestException, ConnectionError, TimeoutError)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise MLflow's failures as `RegistryError`. File system errors propagate unchanged."""
    try:
        yield
    except (MlflowException, sqlalchemy.exc.SQLAlchemyError, *_NETWORK_ERRORS) as error:
        home = Home.from_environment()
        raise RegistryError(
            f"MLflow at {home.shown_tracking_uri} failed: {_describe_failure(error, home)}. "
            "Finished work is kept."
        ) from None


def _describe_failure(error: Exception, home: Home) -> str:
    message = without_credentials(str(error))
    is_server_response = isinstance(error, RestException | requests.HTTPError)
    if is_full_disk(error):
        if is_server_response or home.tracking_uri.startswith(_DATABASE_SERVER_SCHEMES):
            return "the server's disk is full"
        return os.strerror(errno.ENOSPC)
    if status := re.search(r"too many (\d+) error responses", message):
        return f"the server answers with status {status[1]}. Check its log and its free disk space"
    if not is_server_response and (
        "Max retries exceeded" in message or isinstance(error, _NETWORK_ERRORS)
    ):
        return "the server does not answer"
    return message.partition("\n")[0].rstrip(".")


@contextmanager
def transferring() -> Iterator[None]:
    """A server is silent while it moves a large artifact to or from its own storage."""
    usual = os.environ[_TIMEOUT]
    os.environ[_TIMEOUT] = str(max(int(usual), _TRANSFER_SECONDS))
    try:
        yield
    finally:
        os.environ[_TIMEOUT] = usual


@plain_errors()
def open_store(home: Home) -> MlflowClient:
    uris = (home.tracking_uri, os.environ.get("MLFLOW_REGISTRY_URI", ""))
    if any(uri.startswith("databricks") for uri in uris):
        raise RegistryError(
            "Databricks is not supported: its registry needs names of three levels, and returns no "
            "tags in searches. Set MLFLOW_TRACKING_URI to an MLflow server or a database."
        )
    for variable, value in _PATIENCE.items():
        os.environ.setdefault(variable, value)
    if home.tracking_uri.startswith(_DATABASE_SERVER_SCHEMES):
        # MLflow would try for minutes.
        sqlalchemy.create_engine(home.tracking_uri, poolclass=sqlalchemy.NullPool).connect().close()
    home.mlflow.mkdir(parents=True, exist_ok=True)
    # A first use creates the tables, which two processes cannot do at once.
    with FileLock(home.mlflow / ".lock"):
        client = MlflowClient(home.tracking_uri)
        if home.keeps_own_store:
            _follow_move(home)
        return client


def open_artifacts(home: Home, artifact_root: str) -> ArtifactRepository:
    """`MlflowClient` has no method that deletes an artifact."""
    return get_artifact_repository(artifact_root, tracking_uri=home.tracking_uri)


def iterate_pages[T](search: Callable[..., PagedList[T]], **arguments: object) -> Iterator[T]:
    """Yield the results of every page of an MLflow search."""
    page = search(**arguments)
    yield from page
    while page.token:
        page = search(**arguments, page_token=page.token)
        yield from page


def _follow_move(home: Home) -> None:
    """MLflow stores absolute paths, and has no call to change them after a home is moved.

    They are replaced wherever they occur, so that nothing here depends on MLflow's schema.
    """
    note, new = home.mlflow / "location", f"{(home.mlflow / 'artifacts').as_uri()}/"
    old = note.read_text() if note.exists() else None
    if old == new:
        return
    engine = sqlalchemy.create_engine(home.tracking_uri, poolclass=sqlalchemy.NullPool)
    with engine.begin() as store:
        schema = sqlalchemy.MetaData()
        if old:
            schema.reflect(store)
        for table in schema.tables.values():
            for column in (c for c in table.columns if isinstance(c.type, sqlalchemy.String)):
                rows = table.update().where(column.startswith(old, autoescape=True))
                store.execute(rows.values({column: sqlalchemy.func.replace(column, old, new)}))
    write_whole(note, new)


def experiment_id(client: MlflowClient, name: str, home: Home) -> str:
    """The dataset's experiment, created or taken out of the bin as needed."""
    with FileLock(home.mlflow / ".lock"):  # `touchup ui` may ask for it as a run does
        if (experiment := client.get_experiment_by_name(name)) is None:
            # A server chooses the place itself; a database would use ./mlruns.
            return client.create_experiment(
                name,
                None if home.tracks_on_server else (home.mlflow / "artifacts" / name).as_uri(),
                tags={"mlflow.experimentKind": "custom_model_development"},
            )
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)
