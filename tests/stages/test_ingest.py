import shutil

from tests.sources.support import write
from touchup_pipeline.config import Dataset
from touchup_pipeline.sources.locate import locate_dump
from touchup_pipeline.sources.settings import SourceSettings
from touchup_pipeline.stages.ingest import build_graph, dump_fingerprint


def test_a_dumps_version_covers_its_inner_folders_but_not_where_it_lies(tables, tmp_path):
    def version(folder):
        return dump_fingerprint(locate_dump(SourceSettings(path=str(folder)), tmp_path))

    (held_out := tables / "edges" / "valid").mkdir(parents=True)
    (tables / "edges.csv").rename(held_out / "part.csv")
    before = version(tables)
    assert version(shutil.copytree(tables, tmp_path / "copy")) == before
    held_out.rename(held_out.with_name("test"))
    assert version(tables) != before


def test_the_graphs_record_says_what_was_used_and_what_was_not(tmp_path):
    nodes = 'id,title,body,"odd\x1b[2J"\n{},x,y,z\n'
    files = {f"nodes-{id}.csv": nodes.format(id) for id in (1, 2)}
    files |= {"edges.csv": "u,v,weight\n1,2,3\n", "test.txt": "1\n", "years.csv": "id,year\n"}
    source = SourceSettings(path=str(write(tmp_path / "source", files)))
    dump = locate_dump(source, tmp_path)
    (folder := tmp_path / "graph").mkdir()
    record = build_graph(folder, dump, dump_fingerprint(dump), Dataset(source), tmp_path)
    assert record.tags["inputs"].splitlines() == [
        "'nodes-1.csv', 'nodes-2.csv': id 'id'; text 'title', 'body'; "
        "not used, but kept for filters: 'odd\\x1b[2J'",
        "'edges.csv': src 'u'; dst 'v'; weight 'weight'",
        "'test.txt': the ids of a split's nodes",
        "files not used: 'years.csv'",
    ]
