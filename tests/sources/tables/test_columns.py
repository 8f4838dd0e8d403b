import pytest

from tests.sources.support import ingest, refusal, write

EDGES = "src,dst\na,b\n"


def test_several_text_columns_become_sentences(tmp_path):
    nodes = "Abstract,Paper ID,Title\nBody.,a,Head\nOnly body,b,\n,c,Only head\nMore,d,Why?\n"
    graph = ingest(write(tmp_path, {"nodes.csv": nodes, "edges.csv": EDGES}))
    assert list(graph.of("text").values()) == ["Head. Body.", "Only body", "Only head", "Why? More"]


def test_other_columns_are_named_in_settings(tmp_path):
    files = {"a.csv": "sku,blurb,text,kind\n1,one,x,odd\n2,two,y,even\n", "b.csv": "l,r\n1,2\n"}
    graph = ingest(
        write(tmp_path, files),
        id_column="sku",
        text_columns=("text", "blurb"),
        label_column="kind",
        src_column="l",
        dst_column="r",
    )
    assert graph.nodes.select("id", "text", "label").rows() == [
        ("1", "x. one", "odd"),
        ("2", "y. two", "even"),
    ]
    assert graph.pairs == {("1", "2")}


def test_text_columns_may_be_named_after_the_thing(tmp_path):
    nodes = "description,sku,product_title,author_name\nRed,a,Kite,Pip\nLong,b,Line,Pip\n"
    graph = ingest(write(tmp_path, {"products.csv": nodes, "edges.csv": EDGES}))
    assert graph.of("text") == {"a": "Kite. Red", "b": "Line. Long"}


def test_links_that_fit_another_id_column_are_ambiguous(tmp_path):
    nodes = "id,paper_id,text\n0,2,w\n1,3,x\n2,5,y\n3,7,z\n"
    write(tmp_path, {"nodes.csv": nodes, "edges.csv": "src,dst\n2,3\n5,7\n"})
    assert "2 are in column 'id' and 4 in column 'paper_id'" in refusal(tmp_path)
    assert ingest(tmp_path, id_column="paper_id").pairs == {("2", "3"), ("5", "7")}
    assert ingest(tmp_path, id_column="id").pairs == {("2", "3")}


def test_pairs_labelled_0_are_not_taken_for_edges(tmp_path):
    nodes = "id,text\na,x\nb,y\nc,z\n"
    write(tmp_path, {"nodes.csv": nodes, "edges.csv": "src,dst,label\na,b,1\nb,c,0\n"})
    assert "source.edge_label_column" in refusal(tmp_path)
    graph = ingest(tmp_path, edge_label_column="label")
    assert (graph.pairs, graph.counts["dropped_negative_pairs"]) == ({("a", "b")}, 1)
    assert len(ingest(tmp_path, edge_label_column="").pairs) == 2
    write(tmp_path, {"edges.csv": "src,dst,label\na,b,1\nb,c,0\na,c,2\n"})
    assert len(ingest(tmp_path).pairs) == 3
    assert "line 4: the label '2'" in refusal(tmp_path, edge_label_column="label")


def test_a_list_is_joined_for_text_and_gives_its_first_image(tmp_path):
    nodes = [{"id": "a", "text": ["Red", "kite"], "image": ["/1.jpg", "/2.jpg"]}, {"id": "b"}]
    graph = ingest(write(tmp_path, {"nodes.jsonl": nodes, "edges.csv": EDGES}))
    assert graph.nodes.select("text", "image").row(0) == ("Red kite", "/1.jpg")


def test_a_column_can_be_switched_off(tmp_path):
    write(tmp_path, {"nodes.csv": "id,text,label\na,x,1\nb,y,2\n", "edges.csv": EDGES})
    assert ingest(tmp_path, label_column="").of("label") == {"a": None, "b": None}


def test_images_alone_are_content_and_start_at_the_tables_folder(tmp_path):
    nodes = "id,image\na,.\\pics\\a.jpg\nb,https://images.example/b.jpg\nc,/data/c.jpg\nd,\n"
    graph = ingest(write(tmp_path, {"nodes.csv": nodes, "edges.csv": EDGES}))
    assert list(graph.of("image").values()) == [
        f"{tmp_path}/pics/a.jpg",
        "https://images.example/b.jpg",
        "/data/c.jpg",
        None,
    ]
    assert graph.counts["nodes_without_text"] == 4


def test_a_json_key_that_first_appears_late_is_read(tmp_path):
    nodes = [{"id": n, "text": "x" * 1000} for n in range(100)] + [{"id": "a", "label": "late"}]
    write(tmp_path, {"nodes.jsonl": nodes, "edges.csv": "src,dst\n0,a\n"})
    assert ingest(tmp_path).of("label")["a"] == "late"


@pytest.mark.parametrize(
    ("nodes", "settings", "expected"),
    [
        ("code,text\na,x\n", {}, "no id column. Name it in the header or with source.id_column"),
        (
            "id,blurb\na,x\n",
            {},
            "source.text_columns or source.image_column. The columns are 'id', 'blurb'",
        ),
        ("id,text\na,x\n", {"label_column": "kind"}, "no column 'kind', which source.label_column"),
        ("id,text,text\na,x,y\n", {}, "2 columns are named 'text'"),
    ],
)
def test_a_missing_or_doubled_column_is_named(nodes, settings, expected, tmp_path):
    message = refusal(write(tmp_path, {"nodes.csv": nodes, "edges.csv": EDGES}), **settings)
    assert message.startswith(f"{tmp_path}/nodes.csv: ")
    assert expected in message
