"""Speed and quality, beside the peers. Run each from the repository: `python -m benchmarks.…`."""

import os

from touchup_pipeline.runtime.memory import tune_own_process
from touchup_pipeline.runtime.quiet import QUIET_LIBRARIES

os.environ.update(QUIET_LIBRARIES)
tune_own_process()
