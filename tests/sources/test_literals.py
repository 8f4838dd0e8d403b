import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sources.support import examples
from touchup_pipeline.sources.records import literal_to_json

TEXT = st.text() | st.text("'\"\\ eu:,{}\t\n")
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=10,
)


@examples(300)
@given(VALUES, st.sampled_from([repr, ascii]))
def test_any_value_comes_back(value, write):
    assert json.loads(literal_to_json(write(value).encode())) == value


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@examples(500)
@given(st.lists(st.sampled_from([*"'\"\\[],u1e ", "None", "x41", "', '"]), max_size=10))
def test_whatever_is_accepted_agrees_with_python(pieces):
    line = f"['{''.join(pieces)}']"
    try:
        value = json.loads(literal_to_json(line.encode()))
    except ValueError:
        return
    assert value == ast.literal_eval(line)


def test_python_2_prefixes():
    assert json.loads(literal_to_json(rb"{u'a': u'caf\xe9'}")) == {"a": "café"}


@pytest.mark.parametrize("line", [b"{'a': print('hi')}", b"{'a': 'open}", b"{'a': nan}"])
def test_code_and_broken_strings_are_refused(line):
    with pytest.raises(ValueError, match="not a Python literal"):
        literal_to_json(line)
