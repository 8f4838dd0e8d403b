"""`touchup serve`."""

import logging
import socket
from contextlib import suppress
from ipaddress import ip_address

from touchup_pipeline.cli.display import stdout
from touchup_pipeline.errors import TouchupError
from touchup_pipeline.serving.follower import Follower, logger
from touchup_pipeline.serving.http import LOOPBACK_NAMES, create_app, create_server
from touchup_pipeline.storage.home import Home
from touchup_pipeline.storage.names import check_name


def serve(name: str, which: str, host: str, port: int, exposed_columns: list[str]) -> None:
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    follower = Follower(Home.from_environment(), check_name(name), which, exposed_columns)
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TouchupError(
            f"Cannot listen on {shown}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    address, port = listener.getsockname()[:2]
    app = create_app(
        follower, [*LOOPBACK_NAMES, shown] if ip_address(address).is_loopback else None
    )
    stdout.print(
        f"Listening on http://{shown}:{port}, with the API at /docs. Ctrl-C stops it.",
        soft_wrap=True,
    )
    with listener, follower.following(), suppress(KeyboardInterrupt):
        create_server(app).run([listener])
