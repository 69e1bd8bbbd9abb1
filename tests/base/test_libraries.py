"""Only tested versions are admitted, and a library that cannot work costs no budget."""

from importlib import metadata

import pytest
from helpers import ROOT, spent
from packaging.utils import canonicalize_name
from requirement_helpers import declared_requirements

from hushtune import BadInput


@pytest.fixture
def pretend_installed(monkeypatch):
    """Changes what the environment says of one library. A version of None uninstalls it."""
    real_version = metadata.version

    def pretend(library, version):
        def version_of(name):
            if name != library:
                return real_version(name)
            if version is None:
                raise metadata.PackageNotFoundError(name)
            return version

        monkeypatch.setattr(metadata, "version", version_of)

    return pretend


def test_each_range_starts_at_its_pin_and_has_a_cap():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pinned = (line.split("==") for line in lines if "==" in line)
    pins = {canonicalize_name(name): version for name, version in pinned}
    for requirement in declared_requirements():
        bounds = {each.operator: each.version for each in requirement.specifier}
        assert bounds.keys() == {">=", "<"}, requirement
        assert bounds[">="] == pins[canonicalize_name(requirement.name)], requirement


def test_each_library_that_is_checked_has_a_range():
    from hushtune.base import libraries

    assert {*libraries.EMBEDDING, *libraries.TUNING} <= {each.name for each in declared_requirements()}


@pytest.mark.parametrize(("library", "version"), [("numpy", "1.26.4"), ("trl", "9.0.0"), ("peft", None)])
def test_a_library_out_of_range_is_found_before_the_charge(
    site, command, pretend_installed, no_noise, library, version
):
    command("approve")
    command("stage", "embed")
    pretend_installed(library, version)
    assert f"pip install '{library}" in command("stage", "pca", status=2) and spent() == 0


def test_a_vendors_build_of_an_admitted_release_passes(pretend_installed):
    from hushtune.base import libraries

    release = metadata.version("torch").partition("+")[0]
    pretend_installed("torch", f"{release}a0+vendor.1")
    libraries.check_versions(["torch"])


def test_a_trainer_that_fails_is_found_before_the_charge(site, command, monkeypatch, no_noise):
    def fail(*args, **kwargs):
        raise ValueError("Adapter ref\nnot found")

    command("approve")
    command("stage", "embed")
    monkeypatch.setattr("trl.DPOTrainer.compute_loss", fail)
    assert "ValueError: Adapter ref not found" in command("stage", "pca", status=2) and spent() == 0


def test_a_sampler_that_fails_is_found_by_the_tables_dry_run(monkeypatch):
    from hushtune.pipelines.tables.generation import dry_run
    from hushtune.pipelines.tables.marginals import pgm

    def fail(*args, **kwargs):
        raise ValueError("shape mismatch")

    dry_run._fit_and_draw.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(pgm.mbi.MarkovRandomField, "synthetic_data", fail)
        with pytest.raises(BadInput, match=r"nothing was spent.*shape mismatch"):
            dry_run.try_synthesis(None)
    dry_run.try_synthesis(None)
