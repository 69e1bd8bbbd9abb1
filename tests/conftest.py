"""The fixtures that all tests share. Each workspace is built once, and each test gets a copy."""

import gc
import os
import shutil
import sys
from pathlib import Path

import hypothesis
import pytest
import toy_pipeline
from filelock import FileLock
from helpers import NAME, Site, accept_any_size, votes
from prefect_server import running_server
from table_helpers import table_site
from tiny_models import TinyModels, build_tiny_models
from toy_helpers import ToySite

import hushtune
from hushtune import cli

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")

toy_pipeline.register()

# As the command does.
gc.set_threshold(100_000)
# Two test processes share the cores. More threads than cores makes torch many times slower.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_developers_own_state(tmp_path_factory):
    """Keep the vault, Prefect and DVC away from the developer's own, and unset any API keys."""
    folder = tmp_path_factory.mktemp("state")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("HUSHTUNE_HOME", str(folder / "vault"))
        patch.setenv("PREFECT_HOME", str(folder / "prefect"))
        patch.setenv("DVC_SITE_CACHE_DIR", str(folder / "dvc"))
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "hushtune tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@example.invalid")
        for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "PREFECT_API_URL", "PREFECT_API_KEY"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def any_size(monkeypatch):
    """Let the test pay for a handful of rows: the too-few-units refusal is off, in this process only."""
    accept_any_size(monkeypatch)


@pytest.fixture(scope="session")
def build_folder_once(tmp_path_factory):
    """Return a function that fills a named folder once for all test processes, and returns its path."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent

    def build_folder(name, build):
        folder = shared / name
        with FileLock(shared / f"{name}.lock"):
            if not (folder / "built").exists():
                # A build that failed leaves files behind, which would hide its error from the next test.
                shutil.rmtree(folder, ignore_errors=True)
                build(folder)
                (folder / "built").touch()
        return folder

    return build_folder


@pytest.fixture(scope="session")
def built_once(build_folder_once):
    """Return a function that builds a named site once for all test processes. Tests work on copies."""

    def build_site(name, build, kind=Site):
        folder = build_folder_once(name, build)
        return kind(folder / "workspace", folder / "vault")

    return build_site


@pytest.fixture(scope="session")
def tiny_models(build_folder_once):
    """The folders of the tiny random models. `tiny_models.py` describes them."""
    return TinyModels.at(build_folder_once("tiny-models", build_tiny_models))


@pytest.fixture(scope="session")
def new_site(built_once, tiny_models):
    return built_once("new", lambda folder: Site.create(folder, votes(60), tiny_models))


@pytest.fixture(scope="session")
def finished_site(built_once, new_site):
    def build(folder):
        site = new_site.copy(folder)
        with site.entered():
            hushtune.open_budget(NAME, epsilon=8, delta=1e-5)
            hushtune.run(spend=True)
        site.publish(folder / "remote")

    return built_once("finished", build)


@pytest.fixture
def unopened(new_site, tmp_path, monkeypatch):
    """A preferences workspace on the tiny models, with 60 votes by 30 users, and no budget.

    That is just enough users for epsilon 2. A test that pays for fewer, or for less, requests `any_size`.
    """
    return new_site.copy(tmp_path).enter(monkeypatch)


@pytest.fixture
def site(unopened, any_size):
    """The same with a cap of epsilon 8, and nothing spent."""
    assert cli.main(["budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5"]) == 0
    return unopened


@pytest.fixture
def finished(finished_site, any_size, tmp_path, monkeypatch):
    """The same after a whole run in process at epsilon 2: recorded in dvc.lock, committed and pushed."""
    return finished_site.copy(tmp_path).enter(monkeypatch)


@pytest.fixture(scope="session")
def new_toy(built_once):
    return built_once("new-toy", ToySite.create, ToySite)


@pytest.fixture(scope="session")
def finished_toy(built_once, new_toy):
    def build(folder):
        site = new_toy.copy(folder)
        with site.entered():
            hushtune.open_budget(NAME, epsilon=8, delta=1e-5)
            hushtune.run(spend=True)
        site.publish(folder / "remote")

    return built_once("finished-toy", build, ToySite)


@pytest.fixture
def toy_unopened(new_toy, tmp_path, monkeypatch):
    """A workspace of the toy pipeline with 60 votes by 30 users, no budget, and no DVC."""
    return new_toy.copy(tmp_path).enter(monkeypatch).drop_dvc()


@pytest.fixture
def toy(toy_unopened):
    """The same with a cap of epsilon 8, and nothing spent."""
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5)
    return toy_unopened


@pytest.fixture
def toy_in_dvc(finished_toy, tmp_path, monkeypatch):
    """A toy workspace after a whole run at epsilon 2: recorded in dvc.lock, committed and pushed."""
    return finished_toy.copy(tmp_path).enter(monkeypatch)


@pytest.fixture
def toy_finished(toy_in_dvc):
    """The same with no DVC, which would take most of a test's time."""
    return toy_in_dvc.drop_dvc()


@pytest.fixture
def command(capsys):
    """Return a function that runs the CLI in this process, checks its exit status and returns its output."""

    def run(*arguments, status=0):
        capsys.readouterr()
        result = cli.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert result == status, printed
        if status:
            assert len(printed.err.splitlines()) == 1, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture
def no_noise(monkeypatch):
    """Fail the test if a release is started."""
    monkeypatch.setattr("hushtune.privacy.boundary.releases.Noise", lambda: pytest.fail("noise was drawn"))


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("prefect")) as server:
        yield server


@pytest.fixture
def prefect(prefect_server, monkeypatch):
    """Tests that use it belong to the xdist group 'prefect', so that only one server starts."""
    monkeypatch.setenv("PREFECT_API_URL", prefect_server.url)
    return prefect_server


@pytest.fixture(scope="session")
def new_table(built_once):
    return built_once("new-table", table_site)


@pytest.fixture
def table(new_table, any_size, tmp_path, monkeypatch):
    """A tables workspace on made-up private rows, with a cap of epsilon 8 and nothing spent."""
    site = new_table.copy(tmp_path).enter(monkeypatch)
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5, unit="record")
    return site
