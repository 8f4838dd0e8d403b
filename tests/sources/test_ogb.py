import gzip
import io
import tarfile

import numpy as np
import pytest

from tests.sources.support import ingest, refusal, write, write_zip

SHARED = {
    "RELEASE_v1.txt": "prose",
    "raw/edge.csv.gz": "0,1\n2,0\n1,0\n3,3\n",
    "raw/node-feat.csv.gz": "0.5,-1\n1e-3,2\n3,4\n5,6\n",
    "raw/node-label.csv.gz": "1\n0\n2\n1\n",
    "raw/num-node-list.csv.gz": "4\n",
    "raw/num-edge-list.csv.gz": "4\n",
}
SPLITS = {"train.csv.gz": "2\n0\n", "valid.csv.gz": "3\n", "test.csv.gz": "1\n"}
ARXIV = SHARED | {
    **{f"split/time/{name}": rows for name, rows in SPLITS.items()},
    "mapping/nodeidx2paperid.csv.gz": "node idx,paper id\n0,30\n1,3012505757\n2,10\n3,20\n",
    "mapping/labelidx2arxivcategeory.csv.gz": "label idx,arxiv category\n0,cs na\n"
    "1,cs lg\n2,cs ai\n",
}
TITLEABS = (
    b'10\t"open quote\tIf a<b then.\n99\tsurplus\tNo node.\n'
    b"3012505757\tnan\tBig id.\n30\tlast\tEnd.\n"
)
PRODUCTS = SHARED | {
    **{f"split/sales_ranking/{name}": rows for name, rows in SPLITS.items()},
    "mapping/nodeidx2asin.csv.gz": "node idx,asin\n0,0000000017\n1,B1\n2,000000002X\n3,B3\n",
    "mapping/labelidx2productcategory.csv.gz": "label idx,product category\n0,\n1,#508510\n"
    '2,"Furniture, D&#233;cor"\n',
}
TRN = [
    {"uid": "B3", "title": "", "content": "", "target_ind": []},
    {"uid": "B9", "title": "Surplus", "content": ""},
]
TST = [
    {"uid": "B1", "title": "Drum", "content": "", "target_ind": [4], "target_rel": [1.0]},
    {"uid": "0000000017", "title": "Tin Whistle\n", "content": "A child&#8217;s first."},
]


def tar(content):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        member = tarfile.TarInfo("titleabs.tsv")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


@pytest.fixture(scope="module")
def arxiv(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("arxiv"), {"titleabs.tsv.gz": tar(TITLEABS)})
    return ingest(write_zip(folder / "arxiv.zip", under("arxiv", ARXIV)))


def test_arxiv_keeps_its_numbering_and_joins_text_by_paper_id(arxiv):
    assert arxiv.nodes.select("id", "text", "label", "split").rows() == [
        ("30", "last. End.", "cs lg", "train"),
        ("3012505757", "nan. Big id.", "cs na", "test"),
        ("10", '"open quote. If a<b then.', "cs ai", "train"),
        ("20", "", "cs lg", "valid"),
    ]
    assert arxiv.edges.select("src", "dst").rows() == [(0, 1), (0, 2)]
    assert arxiv.counts["dropped_texts_of_unknown_ids"] == arxiv.counts["nodes_without_text"] == 1
    expected = np.array([[0.5, -1], [1e-3, 2], [3, 4], [5, 6]], np.float32)
    np.testing.assert_array_equal(arxiv.features, expected, strict=True)


@pytest.mark.parametrize(
    ("folder", "text", "path"),
    [
        ("arxiv", {"titleabs.tsv": tar(TITLEABS)}, "arxiv"),
        ("ogbn_arxiv", {"ogbn_arxiv/titleabs.tsv.gz": TITLEABS}, "ogbn_arxiv"),
        ("ogbn_arxiv", {"titleabs.tsv": TITLEABS}, ""),
        ("mine", {"mine/raw/titleabs.tsv": b"paper id\ttitle\tabstract\n" + TITLEABS}, "mine"),
    ],
)
def test_every_form_of_arxiv_gives_the_same_graph(folder, text, path, arxiv, tmp_path):
    assert ingest(write(tmp_path, under(folder, ARXIV) | text) / path).files == arxiv.files


@pytest.mark.parametrize("zipped", [True, False])
def test_products_takes_text_from_both_files(zipped, tmp_path):
    if zipped:
        write_zip(tmp_path / "products.zip", under("products", PRODUCTS))
        text = {"trn.json.gz": TRN, "tst.json.gz": TST, "Yf.txt": "unused"}
        write_zip(tmp_path / "Amazon-3M.raw.zip", under("Amazon-3M.raw", text))
    else:
        text = {"trn.json": TRN, "tst.json": TST}
        write(tmp_path, under("ogbn_products", PRODUCTS) | under("Amazon-3M.raw", text))
    graph = ingest(tmp_path / ("products.zip" if zipped else "ogbn_products"))
    assert graph.nodes.select("id", "text", "label").rows() == [
        ("0000000017", "Tin Whistle. A child’s first.", "#508510"),
        ("B1", "Drum", "(class 0)"),
        ("000000002X", "", "Furniture, Décor"),
        ("B3", "", "#508510"),
    ]


def test_missing_text_says_which_file_to_put_where(tmp_path):
    message = refusal(write(tmp_path / "a", ARXIV))
    assert message.startswith(f"{tmp_path}/a: ogbn-arxiv comes without its text")
    assert "titleabs.tsv.gz" in message
    assert "tst.json.gz" in refusal(write(tmp_path / "p", PRODUCTS | {"trn.json.gz": TRN}))
    assert "Give the path of products.zip" in refusal(tmp_path / "p" / "trn.json.gz")


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("raw/edge.csv.gz", "0,1\n2,0\n", ": 2 rows, where the set's own count is 4"),
        (
            "raw/edge.csv.gz",
            "0,1\n2,0\n1,4\n3,3\n",
            ", line 3: expected 2 whole number(s) from 0 to 3",
        ),
        ("raw/edge.csv.gz", "0,1\n2\n1,0\n3,3\n", ", line 2: expected 2 whole"),
        ("raw/edge.csv.gz", "0,1\n2,0\n1,0\n3,3,3\n", ", line 4: expected 2 whole"),
        ("raw/edge.csv.gz", "src,dst\n2,0\n1,0\n3,3\n", ", line 1: expected 2 whole"),
        (
            "raw/node-label.csv.gz",
            "1\n0\n3\n1\n",
            ", line 3: expected 1 whole number(s) from 0 to 2",
        ),
        ("raw/node-feat.csv.gz", "0,1\nnan,2\n3,4\n5,6\n", ", line 2: expected 2 finite numbers"),
        ("raw/node-feat.csv.gz", "0,1\n", ": 1 rows, where"),
        ("split/time/test.csv.gz", "1\n2\n", ": node 2 is also in the train split"),
        ("mapping/nodeidx2paperid.csv.gz", "node idx,paper id\n0,30\n", ": 1 rows, where"),
        ("mapping/nodeidx2paperid.csv.gz", "0,30\n1,31\n2,10\n3,20\n", ": the first column must"),
        ("titleabs.tsv", TITLEABS + b"20\tno abstract\n", ", line 5: expected a paper id"),
        ("titleabs.tsv", b"1\tother\tpapers\n", ": none of the 1 records has the id of a node"),
        ("titleabs.tsv", tar(TITLEABS)[:550], ": the file is cut off"),
        ("titleabs.tsv", gzip.compress(tar(TITLEABS))[:-20], ": the file is cut off"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(name, content, expected, tmp_path):
    write(tmp_path, ARXIV | {"titleabs.tsv": TITLEABS, name: content})
    assert refusal(tmp_path).startswith(f"{tmp_path}/{name}{expected}")


def test_a_cut_off_zip(tmp_path):
    path = write_zip(tmp_path / "arxiv.zip", under("arxiv", ARXIV))
    path.write_bytes(path.read_bytes()[:-200])
    assert refusal(path).startswith(f"{path}: the file is cut off or damaged")


def test_an_archive_writes_nothing(arxiv, tmp_path):
    folder = write(tmp_path / "in", {"titleabs.tsv": TITLEABS})
    write_zip(folder / "arxiv.zip", under("arxiv", ARXIV) | {"../escaped.csv": "x"})
    before = set(tmp_path.rglob("*"))
    assert ingest(folder).files == arxiv.files
    assert set(tmp_path.rglob("*")) == before
