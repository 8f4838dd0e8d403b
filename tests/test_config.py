import pytest

from tests.support import REPOSITORY
from touchup_pipeline.cli.record import record_dataset
from touchup_pipeline.config import KEYS, load_dataset
from touchup_pipeline.errors import SettingsError, SourceError
from touchup_pipeline.storage.home import Home


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "shop.yaml").write_text(text, encoding=encoding)
        return load_dataset(tmp_path / "shop.yaml")

    return from_text


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home = Home(tmp_path / ".touchup")

    def recorded(source, *changes, name=None):
        return load_dataset(
            home.dataset_file(record_dataset(home, source, name, list(changes)).name)
        )

    return recorded


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_a_source_is_needed(load, tmp_path, encoding):
    assert load("source: tables\r\n", encoding).source.path == str(tmp_path / "tables")


def test_values_are_read_as_their_setting_needs(load):
    dataset = load(
        "source: {path: x, id_column: no, label_column: '', text_columns: [007, 1e5]}\n"
        "split:\nfinetune: {learning_rate: 1e-4}\nbenchmark: {models: gcn}"
    )
    assert (dataset.source.id_column, dataset.source.label_column) == ("no", "")
    assert dataset.source.text_columns == ("007", "1e5")
    assert dataset.finetune.learning_rate == 1e-4
    assert dataset.benchmark.models == ("gcn",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source: x\nfinetune: {epoch: 1}", "Did you mean finetune.epochs?"),
        ("source: x\nfintune: {epochs: 1}", "Did you mean finetune?"),
        ("source: x\nsplit: {epochs: 1}", "Did you mean finetune.epochs?"),
        ("source: x\nfinetune: {epochs: -1}", "epochs must be 0 or more"),
        ("source: x\nfinetune: {epochs: many}", "finetune.epochs is 'many'"),
        ("source: x\nfinetune: {objective: best}", "'groups' or 'paper'"),
        ("source: x\nsplit: {valid: 0.6, test: 0.5}", "leave some edges"),
        ("source: x\nsplit: 3", "split must hold"),
        ("split: {valid: 0.2}", "source is missing"),
        ("source: x\nformat: 2", "Upgrade"),
        ("source: [", "line 1"),
        ("source: x\nsplit: {test: 0.2}\nsplit: {cold: 0}", "duplicate key"),
        ("", "expected sections"),
    ],
)
def test_mistakes_name_file_and_cause(load, text, message):
    with pytest.raises(SettingsError) as error:
        load(text)
    assert "shop.yaml" in str(error.value) and message in str(error.value)


def test_settings_are_recorded_kept_and_reset(record, tables):
    record("shop", "finetune.epochs=7", "benchmark.models=[gcn, gatv2]")
    dataset = record(str(tables), "split.cold=0")
    assert (dataset.finetune.epochs, dataset.split.cold) == (7, 0)
    assert dataset.benchmark.models == ("gcn", "gatv2")
    assert record("shop", "finetune.epochs=null").finetune.epochs is None


def test_a_bad_setting_records_nothing(record, tables):
    with pytest.raises(SettingsError):
        record("shop", "finetune.epochs=7", "split.valid=2")
    assert record("shop").finetune.epochs is None


def test_comments_survive(record, tables, tmp_path):
    record("shop")
    file = tmp_path / ".touchup/datasets/shop.yaml"
    file.write_text("source: ../../shop  # the export\nfinetune:\n  # tuned\n  epochs: 2\n")
    assert record("shop", "finetune.epochs=5", "split.cold=0").finetune.epochs == 5
    assert "# the export" in file.read_text() and "# tuned" in file.read_text()


def test_another_source_of_the_same_name_is_not_taken_silently(record, tables, tmp_path):
    (tmp_path / "other/shop").mkdir(parents=True)
    record("shop")
    with pytest.raises(SettingsError, match="--name"):
        record("other/shop")
    assert record("other/shop", name="shop").source.path == str(tmp_path / "other/shop")


def test_a_dataset_file_keeps_its_paths_from_anywhere(record, tables, tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/mine.yml").write_text("source: ../shop")
    assert record("conf/mine.yml").source.path == record("mine").source.path == str(tables)


def test_presets_carry_the_papers_settings_and_keep_changes(record):
    assert record("ogbn-arxiv", "encoder.max_length=64").finetune.objective == "paper"
    assert record("ogbn-arxiv").encoder.max_length == 64


def test_unknown_sources_and_unsafe_names(record, tables):
    with pytest.raises(SourceError, match="nowhere is not a file"):
        record("nowhere")
    with pytest.raises(SettingsError, match="cannot name a dataset"):
        record("shop", name="../outside")


def test_every_setting_is_documented():
    docs = "".join(page.read_text() for page in (REPOSITORY / "docs").glob("*.md"))
    assert [
        key for key in KEYS if f"`{key}`" not in docs and f"`{key.split('.')[1]}`" not in docs
    ] == []
