"""Keep a recommender loaded, and replace it when its alias moves or its index is refreshed."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Thread

from touchup_pipeline.errors import QueryError, SettingsError, TouchupError, without_credentials
from touchup_pipeline.recommender.filters import Filters
from touchup_pipeline.registry.locate import VersionFiles, locate
from touchup_pipeline.serving.recommender import RegisteredRecommender
from touchup_pipeline.storage.fingerprint import stats_fingerprint
from touchup_pipeline.storage.home import Home

POLL_SECONDS = 2.0

logger = logging.getLogger(__name__)


class Follower:
    """A request reads `current` once, and so is answered by one version from start to end."""

    def __init__(
        self, home: Home, name: str, which: str, exposed_columns: Sequence[str] = ()
    ) -> None:
        self.home, self.name, self.which = home, name, which
        self.problem: str | None = None
        """Why the last look at the registry failed, if it did."""
        files = locate(home, name, which)
        # Resolved once, so that a later index cannot match a private column in another letter case.
        self._exposed_columns = _resolve_columns(files, exposed_columns)
        self._load(files)

    def update(self) -> None:
        try:
            files = locate(self.home, self.name, self.which)
            if _get_revision(files) != self._loaded_revision:
                self._load(files)
            self.problem = None
        except Exception as error:  # whatever it is, the loaded version can go on answering
            cause = str(error) if isinstance(error, TouchupError) else repr(error)
            if (problem := without_credentials(cause)) != self.problem:
                logger.warning("Still serving %s. %s", self.current.model_uri, problem)
            self.problem = problem

    @contextmanager
    def following(self) -> Iterator[None]:
        def poll() -> None:
            while not stopped.wait(POLL_SECONDS):
                self.update()

        stopped = Event()
        Thread(target=poll, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def _load(self, files: VersionFiles) -> None:
        revision = _get_revision(files)
        recommender = RegisteredRecommender(self.home, files, self._exposed_columns)
        recommender.preload(with_encoder=True)
        self.current = recommender
        self._loaded_revision = revision
        logger.info("Serving %s, with %s items.", files.uri, f"{len(recommender.index.items):,}")
        for column in self._exposed_columns:
            if column not in recommender.filters.column_names:
                logger.warning("%s has no column %r, which is exposed.", files.uri, column)


def _get_revision(files: VersionFiles) -> tuple[VersionFiles, str]:
    """It also changes when a corrupt download, which may be memory-mapped, has been replaced."""
    return files, stats_fingerprint([files.index])


def _resolve_columns(files: VersionFiles, columns: Sequence[str]) -> list[str]:
    if not columns:
        return []
    try:
        return list(map(Filters(files.index).resolve_column, columns))
    except QueryError as error:
        raise SettingsError(f"--expose-column: {error}") from None
