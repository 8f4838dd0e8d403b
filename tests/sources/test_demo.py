import csv

from touchup_pipeline.sources.demo import write_demo_tables


def test_the_demo_graph_is_real_and_its_text_hides_its_links(tmp_path):
    write_demo_tables(tmp_path)
    nodes, edges = (
        list(csv.DictReader((tmp_path / name).read_text(encoding="utf-8").splitlines()))
        for name in ("nodes.csv", "edges.csv")
    )
    texts = {node["id"]: node["text"] for node in nodes}
    assert len(texts) == len(nodes) > 2000
    assert {name.split(".")[0] for name in texts} == {"numpy", "scipy", "sklearn", "pandas"}
    assert {"src": "numpy.zeros_like", "dst": "numpy.ones_like"} in edges
    assert all(edge["src"] in texts and edge["dst"] in texts for edge in edges)
    assert "zeros" in texts["numpy.zeros_like"] and "ones_like" not in texts["numpy.zeros_like"]
    assert not [text for text in texts.values() if "See Also ---" in text]
