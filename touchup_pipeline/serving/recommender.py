"""A registered version's recommender, behind every interface that asks it for items."""

import os
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from touchup_pipeline.errors import QueryError, UnknownItemError
from touchup_pipeline.graph.indexing import Nodes, Vectors
from touchup_pipeline.recommender.candidates import Selection
from touchup_pipeline.recommender.filters import Filters, Value
from touchup_pipeline.recommender.index import Index
from touchup_pipeline.registry.locate import VersionFiles, locate, parse_model_uri
from touchup_pipeline.storage.home import Home

if TYPE_CHECKING:
    from touchup_pipeline.encoders.base import Encoder
    from touchup_pipeline.encoders.static_model import StaticModel
    from touchup_pipeline.serving.onnx_encoder import OnnxEncoder

Ids = Iterable[str | int] | str | int | None
Conditions = Mapping[str, Iterable[Value] | Value] | None


class Result(TypedDict):
    id: str
    score: float
    cosine: float
    linked: bool
    reason: str
    text: str
    image: str | None


class Answer(TypedDict):
    model_uri: str
    ranked_by: str
    results: list[Result]


def load_recommender(uri: str) -> RegisteredRecommender:
    """Load the recommender of a registered version. It keeps that version if the alias moves.

    Args:
        uri: `models:/NAME@ALIAS` or `models:/NAME/VERSION`. The registry is found through
            `TOUCHUP_HOME` or `MLFLOW_TRACKING_URI`.

    Returns:
        The recommender, whose `recommend` gives what `touchup similar --json` prints.

    Example:
        >>> shop = load_recommender("models:/shop@champion")  # doctest: +SKIP
        >>> shop.recommend(ids=["kite"], k=5, where={"in_stock": [True]})  # doctest: +SKIP
    """
    home = Home.from_environment()
    recommender = RegisteredRecommender(home, locate(home, *parse_model_uri(uri)))
    recommender.preload()
    return recommender


class RegisteredRecommender:
    def __init__(
        self, home: Home, files: VersionFiles, exposed_columns: Collection[str] | None = None
    ) -> None:
        """`exposed_columns` limits the columns of `where`. None allows every column."""
        self.home, self.files = home, files
        self._exposed_columns = exposed_columns
        self.model_uri, self.index = files.uri, Index(files.index)
        self._encoding = Lock()

    def preload(self, with_encoder: bool = False) -> None:
        """Open all of the index, so that look-ups are quick and outlast the files' deletion."""
        self.index.items.preload()
        first = self.index.items.at([0])[0]["id"]
        self.recommend(first, where={"id": first})
        if with_encoder:
            self.encoder.encode([] if self.index.modality != "text" else ["warm up"])

    @cached_property
    def filters(self) -> Filters:
        return Filters(self.files.index, self._exposed_columns)

    @cached_property
    def encoder(self) -> StaticModel | OnnxEncoder | Encoder:
        from touchup_pipeline.serving.query_encoder import open_query_encoder  # ids need none

        assert self.files.encoder
        return open_query_encoder(self.home, self.files.encoder)

    def recommend(
        self,
        ids: Ids = None,
        *,
        text: str | None = None,
        image: Any = None,
        k: int = 10,
        unlinked: bool = False,
        exclude: Ids = None,
        where: Conditions = None,
    ) -> Answer:
        """List the items that go with an item, a basket or a new item.

        Args:
            ids: One item of the catalog, or a basket of several.
            text: A new item's text, in place of `ids`.
            image: A new item's image, in place of `ids`: a path, bytes, base64 or a PIL image.
            k: How many items to list. There are fewer only if fewer pass the filters.
            unlinked: Whether to leave out the existing neighbors of `ids`.
            exclude: Ids to leave out. Unknown ones are ignored.
            where: For each of some columns, the values that an answer may have.

        Returns:
            A dictionary with `model_uri`, `ranked_by` and `results`, the best first.

        Example:
            >>> answer = shop.recommend(text="a paper kite", k=3)  # doctest: +SKIP
            >>> [result["id"] for result in answer["results"]]  # doctest: +SKIP
        """
        basket, model = (
            list(map(str, _listed(ids))) if ids is not None else [],
            self.index.recommender,
        )
        if bool(basket) == (text is not None or image is not None):
            raise QueryError("Give either ids, or a new item's text or image.")
        selection = self.selection(k, unlinked, exclude, where)
        if basket:
            found = model.for_nodes(self._nodes(basket), selection)
        else:
            found = model.for_new_item(self._embed(text, image), text or "", selection)
        items = self.index.items.at([answer.node for answer in found])
        results = [
            Result(
                id=item["id"],
                score=answer.score,
                cosine=answer.cosine,
                linked=answer.linked,
                reason=answer.reason,
                text=item["text"],
                image=item["image"],
            )
            for answer, item in zip(found, items, strict=True)
        ]
        return Answer(model_uri=self.model_uri, ranked_by=self.index.ranked_by, results=results)

    def selection(self, k: int, unlinked: bool, exclude: Ids, where: Conditions) -> Selection:
        if k < 1:
            raise QueryError(f"k must be at least 1, not {k}.")
        excluded = self.index.items.rows_of(
            [] if exclude is None else list(map(str, _listed(exclude)))
        )
        conditions = {column: _listed(values) for column, values in (where or {}).items()}
        allowed = self.filters.passing(conditions) if conditions else None
        return Selection(k, not unlinked, allowed, excluded[excluded >= 0])

    def _nodes(self, ids: list[str]) -> Nodes:
        nodes = self.index.items.rows_of(ids)
        if nodes.min() < 0:
            unknown = ids[nodes.argmin()][:200]
            raise UnknownItemError(f"The graph of {self.model_uri} has no id {unknown!r}.")
        return np.unique(nodes)

    def _embed(self, text: str | None, image: Any) -> Vectors:
        from touchup_pipeline.encoders.decoding import from_base64

        uri, modality = self.model_uri, self.index.modality
        for kind, value, named in (("text", text, "a text"), ("image", image, "an image")):
            if value is not None and modality not in (kind, "both"):
                raise QueryError(f"{uri} reads {modality}, so it cannot take {named}.")
        if isinstance(image, str) and not os.path.isfile(image):  # noqa: PTH113  any text is safe
            image = from_base64(image)
        if image in (None, b"") and not (text and text.strip()):
            raise QueryError(f"The {'image' if text is None else 'text'} is empty.")
        with self._encoding:
            vectors = self.encoder.encode(
                [{"text": text, "image": image, "both": (text, image)}[modality]]
            )
        if not vectors.any():
            raise QueryError(f"{uri} cannot read this text: it is not in its vocabulary.")
        return np.asarray(vectors[0])


def _listed(values: Any) -> list[Any]:
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
