import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushtune.base import formats, records
from hushtune.base.records import Spool, filter_records, hash_record, hash_records, iter_record_digests

ROWS = st.lists(st.dictionaries(st.sampled_from("abc"), st.text(st.characters()) | st.integers()))


@pytest.mark.parametrize("held", [1, 2**20])
@given(rows=ROWS)
def test_a_spool_reads_as_the_list_would(rows, held, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "HELD_BYTES", held)
        spool = Spool(iter(rows), folder := tmp_path_factory.mktemp("spool"))
    assert list(spool) == rows and spool[1:3] == rows[1:3] and (not rows or spool[-1] == rows[-1])
    assert list(spool.sort_by_digest()) == sorted(rows, key=hash_record)
    assert hash_records(spool) == hash_records(rows)
    odd = filter_records(spool, (number % 2 == 1 for number in range(len(rows))))
    assert list(odd) == rows[1::2] and list(iter_record_digests(odd)) == list(map(hash_record, rows[1::2]))
    assert not list(folder.iterdir())


def test_a_digest_keeps_its_last_zero_byte(tmp_path):
    row = next(row for number in range(10**4) if hash_record(row := {"a": number})[-1] == 0)
    assert list(iter_record_digests(Spool([row], tmp_path).sort_by_digest())) == [hash_record(row)]


def test_a_spool_does_not_hold_its_records(tmp_path, monkeypatch):
    import tracemalloc

    monkeypatch.setattr(records, "HELD_BYTES", 2**16)
    tracemalloc.start()
    spool = Spool(({"text": f"{number:>10000}"} for number in range(2000)), tmp_path)
    total, (_, peak) = sum(len(row["text"]) for row in spool), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 2 * 10**7 and peak < total / 10


def test_a_column_that_only_a_late_row_has_is_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_ROW_GROUP", 2)
    (tmp_path / "f").write_bytes(
        formats.encode_parquet([{"a": 1, "b": None}] * 2 + [{"a": 0.5, "b": "x", "c": "y"}])
    )
    found = formats.read_parquet(tmp_path / "f")
    assert found[-1] == {"a": 0.5, "b": "x", "c": "y"} and np.equal(found[0]["a"], 1)
