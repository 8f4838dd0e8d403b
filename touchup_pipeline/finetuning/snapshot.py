"""Save the training state in one safetensors file, so that an interrupted run can resume."""

import json
import time
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from touchup_pipeline.storage.atomic import written_aside

MIN_INTERVAL_S = 30.0
MAX_SHARE_OF_TIME = 0.02
_METADATA_KEY = "state_dict"


class Snapshot:
    """Holds a nested `state_dict` as JSON that refers to its tensors. `torch.save` would pickle."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self._due = time.monotonic() + MIN_INTERVAL_S

    @property
    def is_due(self) -> bool:
        return self.file is not None and time.monotonic() >= self._due

    def save(self, state: dict[str, Any]) -> None:
        assert self.file is not None
        started, tensors = time.monotonic(), dict[str, Tensor]()

        def encode(tensor: Tensor) -> dict[str, str]:
            tensors[name := str(len(tensors))] = tensor.contiguous()
            return {"$tensor": name}

        metadata = {_METADATA_KEY: json.dumps(state, default=encode)}
        with written_aside(self.file) as aside:
            save_file(tensors, aside, metadata)
        took = time.monotonic() - started
        self._due = started + max(MIN_INTERVAL_S, took / MAX_SHARE_OF_TIME)

    def load(self) -> Any:
        """The saved state, or None if there is no snapshot in this format.

        Its tensors are mapped from the file, which the next save replaces, so copy those you keep.
        """
        if self.file is None or not self.file.exists():
            return None
        with safe_open(self.file, "pt") as stored:

            def decode(item: dict[str, Any]) -> Any:
                if "$tensor" in item:
                    return stored.get_tensor(item["$tensor"])
                # An optimizer numbers its weights, and JSON makes every key a string.
                return {int(key) if key.isdigit() else key: value for key, value in item.items()}

            return json.loads(stored.metadata().get(_METADATA_KEY, "null"), object_hook=decode)
