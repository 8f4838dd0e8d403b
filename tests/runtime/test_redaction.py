import logging
import subprocess
import sys

import pytest

from touchup_pipeline.runtime.redaction import install_redaction, redact_secrets, register_secret

URL = "postgresql://me:s3cret@127.0.0.1/runs?sslmode=require&api_key=s3cret"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (URL, "postgresql://me:***@127.0.0.1/runs?sslmode=require&api_key=***"),
        ("<Headers('Authorization': 'Basic bWU=')>", "<Headers('Authorization': '***')>"),
        ("http://127.0.0.1:80/a@b?page=2", "http://127.0.0.1:80/a@b?page=2"),
    ],
)
def test_only_credentials_are_redacted(text, expected):
    assert redact_secrets(text) == expected


def test_log_arguments_and_tracebacks_are_redacted(caplog):
    install_redaction()
    register_secret("registered-s3cret")
    logger = logging.getLogger("some.library")
    logger.warning("%s: %d", URL, 503)
    logger.warning("%r", ValueError("/export/registered-s3cret"), exc_info=OSError(URL))
    assert "s3cret" not in caplog.text and "OSError: postgresql://me:***@" in caplog.text
    assert caplog.records[0].args == (redact_secrets(URL), 503)


def test_warnings_are_redacted():
    program = (
        "import sys, warnings; from touchup_pipeline.runtime.redaction import install_redaction; "
        "install_redaction(); warnings.warn(sys.argv[1])"
    )
    result = subprocess.run([sys.executable, "-c", program, URL], capture_output=True, text=True)
    assert "UserWarning: postgresql://me:***@" in result.stderr and "s3cret" not in result.stderr
