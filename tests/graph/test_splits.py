import numpy as np
import polars as pl
import pytest
from xxhash import xxh3_64_intdigest

from touchup_pipeline.graph.hashing import hash_ids
from touchup_pipeline.graph.settings import SplitSettings
from touchup_pipeline.graph.splits import COLD, TEST, VALID, DrawnSplits, cold_column

IDS = pl.Series([str(number) for number in range(50_000)])
SRC, DST = np.arange(49_999), np.arange(1, 50_000)


def mix(value):
    value %= 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def test_the_hash_is_pinned():
    """If this fails, stored champions would be judged on edges that they trained on."""
    assert hash_ids(pl.Series([""]), 0).tolist() == [0x2D06800538D394C2]  # XXH3's own test value
    assert mix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # and SplitMix64's
    drawn = DrawnSplits(IDS[:25], SplitSettings(0.3, 0.3, 0.15, seed=7))
    assert "".join(map(str, drawn.of_edges(SRC[:24], DST[:24]))) == "210000330110101012211122"
    assert "".join(name[:2] for name in drawn.of_nodes()[:10]) == "trvatrtrtrvatrtrtetr"
    assert cold_column(drawn.cold_halves()).drop_nulls().to_list() == ["test"]


def test_edges_agree_with_plain_integers():
    expected = []
    for number in range(500):
        low, high = sorted(xxh3_64_intdigest(b"%d" % n, 3) for n in (number, number + 1))
        draw = mix(mix(mix(low) + high) + 1) / 2**64
        expected.append(2 if draw < 0.2 else 1 if draw >= 0.7 else 0)
    drawn = DrawnSplits(IDS[:501], SplitSettings(valid=0.3, test=0.2, cold=0, seed=3))
    assert drawn.of_edges(SRC[:500], DST[:500]).tolist() == expected
    assert drawn.of_edges(DST[:500], SRC[:500]).tolist() == expected


def test_shares_are_as_asked_and_cold_nodes_take_all_their_edges():
    drawn = DrawnSplits(IDS, SplitSettings(valid=0.1, test=0.2, cold=0.1))
    cold, codes = cold_column(drawn.cold_halves()), drawn.of_edges(SRC, DST)
    is_cold = cold.is_not_null().to_numpy()
    assert ((codes == COLD) == (is_cold[SRC] | is_cold[DST])).all()
    warm = codes[codes != COLD]
    assert [(warm == VALID).mean(), (warm == TEST).mean()] == pytest.approx([0.1, 0.2], abs=0.01)
    assert [(cold == half).sum() for half in ("valid", "test")] == pytest.approx(
        [2500] * 2, abs=200
    )
    for splits in (drawn.of_nodes(), drawn.of_nodes().filter(is_cold)):
        shares = [(splits == name).mean() for name in ("train", "valid", "test")]
        assert shares == pytest.approx([0.6, 0.2, 0.2], abs=0.03)


def test_one_share_does_not_move_the_other_but_a_seed_does():
    def held_out(code, **settings):
        return DrawnSplits(IDS, SplitSettings(**settings)).of_edges(SRC, DST) == code

    assert (held_out(VALID, test=0.3) == held_out(VALID)).all()
    assert (held_out(TEST, valid=0.3) == held_out(TEST)).all()
    assert (held_out(TEST, seed=1) & held_out(TEST)).mean() < 0.02
