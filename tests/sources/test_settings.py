import pytest

from touchup_pipeline.errors import SettingsError
from touchup_pipeline.sources.settings import SourceSettings


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "path or preset"),
        ({"path": "x", "links": ()}, "links"),
        ({"path": "x", "window": 0}, "window"),
        ({"path": "x", "encoding": "klingon"}, "encoding"),
        ({"path": "x", "category": "Books"}, "category is for"),
        ({"preset": "amazon-cp", "category": "../Books"}, "category is spelt"),
    ],
)
def test_settings_are_checked(settings, expected):
    with pytest.raises(SettingsError, match=expected):
        SourceSettings(**settings)
