"""What Dagster's pools lack, and our file locks add. If one of these fails, ours can go."""

import time
from unittest.mock import Mock

import dagster as dg
import pytest


@dg.asset(pool="gpu")
def pooled():
    pass


@pytest.fixture
def instance(tmp_path):
    """Its pool has one slot, which the instance's only run holds."""
    with dg.instance_for_test(temp_dir=str(tmp_path)) as instance:
        run = instance.add_run(dg.DagsterRun("holder", status=dg.DagsterRunStatus.STARTED))
        instance.event_log_storage.set_concurrency_slots("gpu", 1)
        assert instance.event_log_storage.claim_concurrency_slot("gpu", run.run_id, "a").is_claimed
        yield instance


def test_a_dead_run_keeps_its_slot(instance):
    instance.report_run_failed(*instance.get_runs())
    assert instance.event_log_storage.get_concurrency_info("gpu").active_slot_count == 1


def test_dagster_waits_for_a_slot_without_sleeping(instance, monkeypatch):
    (holder,), storage = instance.get_runs(), instance.event_log_storage
    claim, claims = storage.claim_concurrency_slot, []
    monkeypatch.setattr(time, "sleep", sleep := Mock(wraps=time.sleep))

    def free_after_the_first_claim(*arguments):
        status = claim(*arguments)
        claims.append((status.is_claimed, sleep.call_count))
        storage.free_concurrency_slots_for_run(holder.run_id)
        return status

    monkeypatch.setattr(storage, "claim_concurrency_slot", free_after_the_first_claim)
    assert dg.materialize([pooled], instance=instance).success
    sleeps_before = claims[0][1]
    assert claims == [(False, sleeps_before), (True, sleeps_before)]
