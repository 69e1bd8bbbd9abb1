import gc
import os
import sys
from pathlib import Path

import hypothesis
import pytest
from filelock import FileLock
from helpers import NAME, Site, votes
from prefect_server import running_server
from table_helpers import table_site

import hushtune
from hushtune import cli
from hushtune.engine import findings

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=60, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")

# As the command does.
gc.set_threshold(100_000)
# Two test processes share the cores. More threads than cores makes torch many times slower.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def pytest_collection_modifyitems(items):
    """`make quick` leaves out whole runs, the models and the audit."""
    for item in items:
        is_slow = item.path.parent.name in ("e2e", "models") or item.path.name == "test_audit.py"
        if is_slow or {"built_once", "prefect_server"} & set(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_developers_own_state(tmp_path_factory):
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


@pytest.fixture(scope="session", autouse=True)
def _any_size_will_do():
    """Most tests pay for a handful of rows, to be quick. A command in its own process is still refused."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(findings, "REFUSED_OUTLOOK", None)
        yield


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Builds a site once for all test processes. Tests work on copies."""
    shared = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        shared = shared.parent

    def site(name, build):
        folder = shared / name
        with FileLock(shared / f"{name}.lock"):
            if not (folder / "built").exists():
                build(folder)
                (folder / "built").touch()
        return Site(folder / "workspace", folder / "vault")

    return site


@pytest.fixture(scope="session")
def new_site(built_once):
    return built_once("new", lambda folder: Site.create(folder, votes(60)))


@pytest.fixture(scope="session")
def finished_site(built_once, new_site):
    def build(folder):
        site = new_site.copy(folder)
        site.sh("hushtune", "budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5")
        site.sh("hushtune", "approve")
        site.sh("dvc", "remote", "add", "--default", "shared", folder / "remote")
        (folder / "repro.log").write_text(site.sh("dvc", "repro"))
        site.commit()
        site.sh("dvc", "push")

    return built_once("finished", build)


@pytest.fixture
def unopened(new_site, tmp_path, monkeypatch):
    """A workspace with private data, and no budget."""
    return new_site.copy(tmp_path).enter(monkeypatch)


@pytest.fixture
def site(unopened):
    """With a cap of epsilon 8, and nothing spent."""
    assert cli.main(["budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5"]) == 0
    return unopened


@pytest.fixture
def finished(finished_site, tmp_path, monkeypatch):
    """After an approved `dvc repro` at epsilon 2, committed and pushed."""
    return finished_site.copy(tmp_path).enter(monkeypatch)


@pytest.fixture
def command(capsys):
    """Runs the CLI in this process, checks its exit status, and returns what it printed."""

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
    """Fails the test if a release is started."""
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
def table(new_table, tmp_path, monkeypatch):
    """A tables workspace on made-up private rows, with a cap of epsilon 8 and nothing spent."""
    site = new_table.copy(tmp_path).enter(monkeypatch)
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5, unit="record")
    return site
