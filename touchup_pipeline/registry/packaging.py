"""An encoder as an MLflow model: its weights, the code that runs them, and no pickle."""

import shutil
import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec

from touchup_pipeline.encoders.layout import read_metadata
from touchup_pipeline.storage.fingerprint import files_fingerprint

FORMAT_VERSION = 1

_PACKAGE = Path(__file__).parents[1]
_SERVING_CODE = (
    "errors.py",
    "encoders/*.py",
    "runtime/__init__.py",
    "runtime/device.py",
    "runtime/progress.py",
)
_REQUIREMENTS = (
    "mlflow model2vec-rs numpy pandas pillow safetensors scipy sentencepiece torch tqdm "
    "transformers"
)


def save_model(folder: Path, encoder: Path, dimension: int, precision: str) -> None:
    columns = [ColSpec("string")]
    if read_metadata(encoder)["modality"] == "both":
        columns = [ColSpec("string", name, required=False) for name in ("text", "image")]
    signature = ModelSignature(
        inputs=Schema(list(columns)),
        outputs=Schema([TensorSpec(np.dtype(np.float32), (-1, dimension))]),
    )
    with TemporaryDirectory() as scratch, warnings.catch_warnings():
        # Given an example, MLflow would load the whole model again to try it.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        package = _copy_serving_code(Path(scratch))
        mlflow.pyfunc.save_model(
            folder,
            python_model=str(Path(__file__).with_name("served.py")),
            artifacts={"encoder": str(encoder)},
            code_paths=[str(package)],
            model_config={"package": package.name, "device": "auto", "precision": precision},
            signature=signature,
            pip_requirements=[
                f"{r}=={version(r).partition('+')[0]}" for r in _REQUIREMENTS.split()
            ],
            metadata={"touchup_format": FORMAT_VERSION},
        )


def _copy_serving_code(folder: Path) -> Path:
    """The model then runs where touchup is not installed, and the same under later releases.

    A name of its own keeps the copy from shadowing touchup, or another model's copy.
    """
    files = sorted(file for pattern in _SERVING_CODE for file in _PACKAGE.glob(pattern))
    package = folder / f"touchup_encoder_{files_fingerprint(files)}"
    for file in files:
        copy = package / file.relative_to(_PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    (package / "__init__.py").touch()
    return package
