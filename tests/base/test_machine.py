"""The cores and memory that a process may use, inside and outside a container."""

from types import SimpleNamespace

import pytest

from hushtune.base import machine

GB = 10**9


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64 * GB),
        ({"memory.max": "max\n"}, 64 * GB),
        ({"memory.max": f"{8 * GB}\n"}, 8 * GB),
        ({"memory.limit_in_bytes": "9223372036854771712\n"}, 64 * GB),
        ({"memory.limit_in_bytes": f"{4 * GB}\n"}, 4 * GB),
    ],
)
def test_memory_is_the_lesser_of_the_machines_and_the_containers(tmp_path, monkeypatch, files, expected):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(
        machine, "MEMORY_LIMIT_FILES", [tmp_path / p.name for p in machine.MEMORY_LIMIT_FILES]
    )
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=64 * GB))
    assert machine.measure_memory() == expected


@pytest.mark.parametrize(("usable", "physical", "expected"), [(64, 32, 32), (2, 32, 2), (4, None, 4)])
def test_cores_are_physical_and_within_the_containers_limit(monkeypatch, usable, physical, expected):
    monkeypatch.setattr("joblib.cpu_count", lambda: usable)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: physical)
    assert machine.count_cores() == expected
