"""Find a model's files, on disk or on the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi, constants, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError, LocalEntryNotFoundError

from ..errors import EncoderError
from .layout import MODEL_FILE, MODULES_FILE, TRANSFORMER_FILE, own_modality
from .settings import EncoderSettings

_SETTINGS_AND_VOCABULARIES = (".json", ".txt", ".model", ".codes", ".jinja")
_OTHER_RUNTIMES = ("onnx", "openvino", "coreml")


class ModelUnavailableError(EncoderError):
    """A model is not on this machine, and the hub did not provide it."""


def model_folder(model: str | Path) -> Path:
    """The model's folder. A hub model is fetched once, and then stays at that revision."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        folder = _cached(str(model)) or _download(str(model))
    return folder


def model_folders(settings: EncoderSettings) -> list[Path]:
    """The folder of each model named. A saved encoder of both modalities has only one."""
    folders = [model_folder(str(settings.model))]
    if settings.image_model and own_modality(folders[0]) != "both":
        folders.append(model_folder(settings.image_model))
    return folders


def hub_revision(folder: Path) -> str | None:
    """The commit that the model was downloaded at, or None for the user's own folder."""
    return folder.name if folder.parent.name == "snapshots" and _receipt(folder).exists() else None


@contextmanager
def loading_as(kind: str, folder: Path) -> Iterator[None]:
    if not (folder / "config.json").exists():
        raise EncoderError(f"{folder} has no config.json, so it is not a Hugging Face model.")
    try:
        yield
    except Exception as error:  # each weight and tokenizer format has errors of its own
        raise EncoderError(f"{folder} does not load as {kind}: {_first_line(error)}") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _cached(name: str) -> Path | None:
    try:
        folder = Path(snapshot_download(name, local_files_only=True, allow_patterns="config.json"))
    except (LocalEntryNotFoundError, HFValidationError):
        return None
    # Another program may since have fetched a later revision.
    fetched = (folder.with_name(receipt.name) for receipt in _receipt(folder).parent.glob("*"))
    return next((snapshot for snapshot in sorted(fetched) if snapshot.is_dir()), None)


def _download(name: str) -> Path:
    try:
        if constants.HF_HUB_OFFLINE:
            return _offline_snapshot(name)
        files = [file.rfilename for file in HfApi().model_info(name).siblings or []]
        folder = Path(snapshot_download(name, allow_patterns=_needed(files)))
    except ModelUnavailableError:
        raise
    except Exception as error:  # the hub's client passes on its HTTP library's errors
        raise ModelUnavailableError(
            f"The model {name} is not a folder, and the Hugging Face hub did not give it: "
            + _first_line(error)
        ) from error
    _receipt(folder).parent.mkdir(parents=True, exist_ok=True)
    _receipt(folder).touch()
    return folder


def _offline_snapshot(name: str) -> Path:
    """Find a snapshot that another program cached. transformers omits the pooling files."""
    folder = Path(snapshot_download(name, local_files_only=True, allow_patterns="config.json"))
    if own_modality(folder) == "image":
        return folder
    expected = [MODULES_FILE]
    if (folder / MODULES_FILE).exists():
        expected += [TRANSFORMER_FILE, MODEL_FILE]
    for file in expected:
        if not (folder / file).exists() and not _known_absent(name, folder.name, file):
            raise ModelUnavailableError(
                f"The cached copy of {name} may be partial: it has no {file}, and the hub cannot "
                "be asked while HF_HUB_OFFLINE is set. Load it once online or, if the model has "
                f"no such file, name its folder instead: {folder}"
            )
    return folder


def _known_absent(name: str, revision: str, file: str) -> bool:
    """Whether the cache records that the model has no such file on the hub."""
    # A GPU host may have an older client, and is given folders, not names.
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return file not in {entry.path for entry in get_cached_repo_tree(name, revision=revision)}
    except CachedRepoTreeNotFoundError:
        return try_to_load_from_cache(name, file, revision=revision) is not None


def _needed(files: list[str]) -> list[str]:
    """Choose the files to download: the settings, one copy of the weights, and no code."""
    has_safetensors = any(file.startswith("model") and ".safetensors" in file for file in files)
    has_bin = any(file.startswith("pytorch_model") for file in files)
    # With neither at the top, the weights are in a module's directory, as for `StaticEmbedding`.
    weights = "pytorch_model*.bin" if has_bin and not has_safetensors else "model*.safetensors"
    return [
        file
        for file in files
        if not file.startswith(_OTHER_RUNTIMES)
        and (file.endswith(_SETTINGS_AND_VOCABULARIES) or PurePosixPath(file).match(weights))
    ]


def _receipt(snapshot: Path) -> Path:
    """The file that marks a download as complete, with the pooling files that others omit."""
    return snapshot.parents[1] / "touchup" / snapshot.name
