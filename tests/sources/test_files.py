"""A small file that unpacks to a huge one is refused, whatever it is packed in."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.sources.support import ingest, refusal, write
from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources import files
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.lines import read_blocks

LIMIT = "unpacks to more than the limit of 200 times its size"
EDGES = {"edges.csv": "src,dst\n0,1\n"}
LONG = "x" * 100_000
IDS = list(map(str, range(40)))
NODES = ("id,text\n" + "".join(f"{id},{LONG}\n" for id in IDS)).encode()


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr(files, "EXPANSION_ALLOWANCE_BYTES", 1 << 20)


def tar(content):
    file, member = io.BytesIO(), tarfile.TarInfo("nodes.csv")
    member.size = len(content)
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def parquet(texts, **options):
    file = io.BytesIO()
    pq.write_table(pa.table({"id": IDS, "text": texts}), file, compression="zstd", **options)
    return file.getvalue()


PACKED = {
    "gzip": lambda: gzip.compress(NODES),
    "gzip twice": lambda: gzip.compress(gzip.compress(NODES)),
    "bzip2": lambda: bz2.compress(NODES),
    "xz": lambda: lzma.compress(NODES),
    "zstd": lambda: pa.compress(NODES, "zstd", asbytes=True),
    "tar": lambda: gzip.compress(tar(NODES)),
    "JSON lines": lambda: gzip.compress(f'{{"id": 0, "text": "{LONG}"}}\n'.encode() * 40),
    "a dump": lambda: gzip.compress(f'{{"asin": "0", "main_cat": "{LONG}"}}\n'.encode() * 40),
    "gzipped parquet": lambda: gzip.compress(b"PAR1" + NODES),
    "parquet's pages": lambda: parquet([LONG] * 40, use_dictionary=False),
    "parquet's dictionary": lambda: parquet([LONG] * 40),
    "parquet's dictionary, read as one": lambda: parquet(pa.array([LONG] * 40).dictionary_encode()),
    "parquet's string views": lambda: parquet(pa.array([LONG] * 40, pa.string_view())),
    "parquet's lists": lambda: parquet([[LONG]] * 40),
}


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("way", PACKED)
def test_every_packing_has_the_limit(way, tmp_path):
    assert LIMIT in refusal(write(tmp_path, {"nodes.csv": PACKED[way](), **EDGES}))


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize(
    "members",
    [
        {"nodes.csv": NODES, "padding.jpg": np.random.default_rng(0).bytes(100_000)},
        {"nodes.csv.gz": gzip.compress(NODES)},
        {f"nodes-{n}.csv": f"id,text\n{n},{LONG * 8}\n" for n in range(5)},
    ],
    ids=["one member", "gzipped member", "shards"],
)
def test_a_zip_has_the_limit(members, method, tmp_path):
    with zipfile.ZipFile(tmp_path / "graph.zip", "w", method) as archive:
        for name, content in (members | EDGES).items():
            archive.writestr(name, content)
    assert LIMIT in refusal(tmp_path / "graph.zip")


def test_gigabytes_are_refused_near_their_start(tmp_path):
    path = tmp_path / "nodes.csv.gz"
    path.write_bytes(gzip.compress(b"x" * (1 << 20) + b"\n") * 4096)
    sizes = []
    with pytest.raises(SourceError, match=LIMIT):
        sizes.extend(len(block.data) for block in read_blocks(InputFile(path)))
    assert 128 << 20 <= sum(sizes) < 300 << 20


@pytest.mark.usefixtures("small_allowance")
@pytest.mark.parametrize("form", ["gzip", "parquet"])
def test_a_file_that_shrinks_a_hundredfold_is_read_whole(form, tmp_path):
    random = np.random.default_rng(0)
    texts = {id: random.bytes(700).hex() + LONG for id in IDS}
    rows = "id,text\n" + "".join(f"{id},{text}\n" for id, text in texts.items())
    nodes = gzip.compress(rows.encode()) if form == "gzip" else parquet(list(texts.values()))
    assert len(rows) > 100 * len(nodes)
    assert ingest(write(tmp_path, {"nodes.csv": nodes, **EDGES})).of("text") == texts
