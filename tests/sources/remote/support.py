from dataclasses import asdict

import pytest

from tests.sources.support import ingest
from touchup_pipeline.errors import SourceError
from touchup_pipeline.sources.remote.copy import LocalCopy
from touchup_pipeline.sources.settings import SourceSettings

NODES = "id,text\na,red kite\nb,blue kite\nc,teapot\nd,tea cup\n"
EDGES = "src,dst\na,b\nc,d\n"
PAIRS = {("a", "b"), ("c", "d")}


def ingest_remote(directory, url, **settings):
    """Copy the source into `directory`, and build its graph."""
    copy = LocalCopy(SourceSettings(path=str(url), **settings), directory / "copy")
    copy.update()
    with copy.named_as_given():
        return ingest(**asdict(copy.settings))


def get_remote_error(directory, url, **settings):
    with pytest.raises(SourceError) as caught:
        ingest_remote(directory, url, **settings)
    return str(caught.value)
