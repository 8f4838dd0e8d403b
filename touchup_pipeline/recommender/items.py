"""The ids and the content of an index's items."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from touchup_pipeline.graph.indexing import Nodes
from touchup_pipeline.graph.stored import NODES_FILE


class Item(TypedDict):
    id: str
    text: str
    image: str | None


class Items:
    """Reads only the row groups that it needs, until `preload` is called."""

    def __init__(self, folder: Path) -> None:
        self._file = pq.ParquetFile(folder / NODES_FILE)
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self._groups: dict[int, list[Any]] = {}
        self._row_of_id: dict[str, int] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    @cached_property
    def ids(self) -> Any:
        return self._file.read(["id"])["id"].combine_chunks()

    def preload(self) -> None:
        for number, start in enumerate(self._starts[:-1].tolist()):
            ids = self._group(number)[0].to_pylist()
            self._row_of_id.update(zip(ids, range(start, start + len(ids)), strict=True))

    def rows_of(self, ids: Sequence[str]) -> Nodes:
        """-1 for an unknown id."""
        row_of_id = self._row_of_id
        if ids and not row_of_id:
            rows = pc.indices_nonzero(pc.is_in(self.ids, pa.array(ids, self.ids.type)))
            row_of_id = dict(zip(self.ids.take(rows).to_pylist(), rows.to_pylist(), strict=True))
        return np.array([row_of_id.get(id, -1) for id in ids], np.int64)

    def at(self, rows: Sequence[int]) -> list[Item]:
        groups = self._starts.searchsorted(rows, side="right") - 1
        places = np.subtract(rows, self._starts[groups]).tolist()
        return [
            Item(id=id[place].as_py(), text=text[place].as_py(), image=image[place].as_py())
            for (id, text, image), place in zip(
                map(self._group, groups.tolist()), places, strict=True
            )
        ]

    def search_rows(self, words: str, count: int) -> list[int]:
        """The item with this id, and then the shortest ones whose id or text has every word."""
        found = [(0, row) for row in self.rows_of([words.strip()]).tolist() if row >= 0]
        for number, start in enumerate(self._starts[:-1].tolist()):
            (ids, texts, _), rows = self._group(number), np.arange(len(self._group(number)[0]))
            for word in words.split():
                hits = (
                    pc.match_substring(c.take(rows), word, ignore_case=True) for c in (ids, texts)
                )
                rows = rows[np.asarray(pc.or_kleene(*hits).fill_null(False))]
            lengths = np.asarray(pc.binary_length(texts.take(rows)))
            shortest = lengths.argsort(kind="stable")[:count]
            found += zip(lengths[shortest].tolist(), (start + rows[shortest]).tolist(), strict=True)
        return list(dict.fromkeys(row for _, row in sorted(found)))[:count]

    def _group(self, number: int) -> list[Any]:
        if number not in self._groups:
            columns = self._file.read_row_group(number, ["id", "text", "image"]).columns
            self._groups[number] = [column.combine_chunks() for column in columns]
        return self._groups[number]
