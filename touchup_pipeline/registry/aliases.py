"""Move the `champion` alias forward, and back."""

from dataclasses import replace

from mlflow.entities.model_registry import ModelVersion

from touchup_pipeline.errors import RegistryError
from touchup_pipeline.registry.store import plain_errors
from touchup_pipeline.registry.versions import (
    CHALLENGER,
    CHAMPION,
    REASON_TAG,
    REPLACED_TAG,
    Versions,
)
from touchup_pipeline.storage.artifacts import PRETRAINED
from touchup_pipeline.storage.outputs import Record

LAST_CHAMPION_TAG = "last_champion"
"""The registered model's tag. MLflow keeps no history of an alias, so this reveals a move."""


def promote(versions: Versions, version: ModelVersion) -> None:
    if (champion := versions.find(CHAMPION)) and champion.version != version.version:
        versions.tag(version, **{REPLACED_TAG: str(champion.version)})
    _set_champion(versions, version)


@plain_errors()
def promote_by_hand(versions: Versions, number_or_alias: str) -> ModelVersion:
    """Overrule the comparison, and any rollback of that version."""
    version = versions.get(number_or_alias)
    versions.index_folder(version)  # refuses a version that could not be served
    follow_moved_alias(versions)
    versions.mark_rolled_back(version, False)
    promote(versions, version)
    return version


def follow_moved_alias(versions: Versions) -> None:
    """Record a move that was made in MLflow as a promotion, so that it can be rolled back."""
    if not (champion := versions.find(CHAMPION)):
        return
    last = versions.model_tag(LAST_CHAMPION_TAG)
    if last != str(champion.version):
        if last is not None:
            versions.tag(champion, **{REPLACED_TAG: last})
        _note_champion(versions, champion)


def rollback_target(versions: Versions, champion: ModelVersion) -> ModelVersion | None:
    last = versions.model_tag(LAST_CHAMPION_TAG)
    number = champion.tags.get(REPLACED_TAG) if last in (None, str(champion.version)) else last
    before = versions.find(number) if number else None
    return None if before is None or versions.is_rolled_back(before) else before


def standing(versions: Versions, number: str, compared_now: bool = False) -> str:
    """One sentence on a version and the champion, as the registry has them now."""
    version, champion = versions.find(number), versions.find(CHAMPION)
    which = "there is no champion"
    if champion:
        which = f"the champion is version {champion.version}"
        if champion.tags.get("weights") == PRETRAINED:
            which += ", the pretrained encoder"
    if version is None:
        return f"Version {number} was deleted; {which}"
    uri, why = versions.uri(version), version.tags.get(REASON_TAG, "")
    if champion and champion.version == version.version:
        return f"{uri} is the champion: {why}" if compared_now else f"{uri} is the champion"
    challenger = versions.find(CHALLENGER)
    if versions.is_rolled_back(version):
        why = "these weights were rolled back"
    elif not compared_now and not (challenger and challenger.version == version.version):
        why = "the alias was moved"
    return f"{uri} is not promoted ({why}); {which}"


def update_registration(versions: Versions, registration: Record) -> Record:
    """Return `registration` with the present champion in its summary and its tags."""
    champion = versions.find(CHAMPION)
    number = str(champion.version) if champion else "none"
    if number == registration.tags[CHAMPION]:
        return registration
    return replace(
        registration,
        summary=standing(versions, registration.tags["version"]),
        tags=registration.tags | {CHAMPION: number},
    )


@plain_errors()
def roll_back(versions: Versions, to: str | None) -> tuple[ModelVersion, ModelVersion]:
    """Returns the old champion, which no run will promote again, and the new one."""
    champion = versions.get(CHAMPION)
    target = versions.get(to) if to else rollback_target(versions, champion)
    if target is None:
        raise RegistryError(
            f"{versions.uri(champion)} has no earlier champion to go back to. "
            "Name a version with --to."
        )
    if target.version == champion.version:
        raise RegistryError(f"{versions.uri(champion)} is the champion already.")
    versions.mark_rolled_back(champion, True)
    versions.mark_rolled_back(target, False)
    _set_champion(versions, target)
    return champion, target


def _set_champion(versions: Versions, version: ModelVersion) -> None:
    versions.give_alias(CHAMPION, version)
    _note_champion(versions, version)


def _note_champion(versions: Versions, version: ModelVersion) -> None:
    versions.set_model_tag(LAST_CHAMPION_TAG, str(version.version))
    if (challenger := versions.find(CHALLENGER)) and challenger.version == version.version:
        versions.client.delete_registered_model_alias(versions.name, CHALLENGER)
