"""The `touchup` command's process."""

import atexit
import os
import sys
from contextlib import suppress


def run_and_exit() -> None:
    """Skip the interpreter's teardown, which takes seconds once torch and MLflow are loaded."""
    status = None

    @atexit.register  # registered first, so it runs after the libraries' own handlers
    def exit_now() -> None:
        with suppress(OSError):  # Python then reports the failed write itself
            if isinstance(status, int):
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)

    from touchup_pipeline.cli.app import main
    from touchup_pipeline.runtime.redaction import install_redaction

    install_redaction()
    try:
        main()
    except SystemExit as ended:
        status = ended.code
        raise


if __name__ == "__main__":
    run_and_exit()
