"""Why a node may be left without its image."""

from touchup_pipeline.encoders.decoding import CORRUPT, NO_FILE

DEAD = "dead link"
NOT_HTTP = "not an http or https URL"
PRIVATE = "private address"
UNREACHABLE = "unreachable"

TRANSIENT = (UNREACHABLE, CORRUPT)
"""For a URL, the next run tries these again."""

ADVICE = {
    PRIVATE: "Set source.private_image_hosts to true if you trust the source's URLs.",
    UNREACHABLE: "Run again once the host answers: what was fetched is kept.",
    NO_FILE: "A relative path starts at the node table's folder.",
}
