import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tests.sources.support import examples
from touchup_pipeline.sources.files import InputFile
from touchup_pipeline.sources.lines import read_blocks


@examples(100)
@given(
    st.lists(st.text("aé ", max_size=9)), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(4, 20)
)
def test_lines_keep_their_numbers_wherever_blocks_end(lines, line_end, size):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lines")
        path.write_bytes(("\ufeff" + line_end.join(lines)).encode())
        blocks = [part for b in read_blocks(InputFile(path), size=size) for part in b.parts(3)]
    found = [(number, line.decode()) for b in blocks for number, line in b.records()]
    assert found == [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
