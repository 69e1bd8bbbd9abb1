"""Sites as actors on a real Ray cluster of two nodes."""

import pytest
from helpers import NAME, spent
from ray_nodes import is_site, ray_cluster
from table_helpers import ACROSS_SITES, released, stays, write_csv

import hushtune
from hushtune.sites.coordinator import Federation

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("prefect")]

UNTIL = ("run", "--spend", "--until", "marginals")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("far")
    write_csv(home / "far-rows.csv", stays(2000, 5))
    with ray_cluster(home) as (address, node):
        yield address, node, home


def sites_on(address, node="far"):
    """Only the far node's home folder has that file, so nobody else could open it."""
    sites = {"near": {"file": "north.csv"}, "far": {"file": "~/far-rows.csv", "node": node}}
    return ACROSS_SITES | {"compute.ray": address, "federation.sites": sites, "federation.colluders": 1}


def test_a_site_keeps_to_its_node_and_outlives_a_kill(table, cluster, command, monkeypatch):
    address, node, home = cluster
    table.set(sites_on(address))
    ask, killed = Federation.ask, []

    def killing(self, label, *arguments):
        if label.startswith("2/"):
            killed.extend(p for p in node.children(recursive=True) if is_site(p, home))
            killed[0].kill()
        return ask(self, label, *arguments)

    monkeypatch.setattr(Federation, "ask", killing)
    command(*UNTIL)
    release = released(table)
    assert len(killed) == 1 and not any(facts["dropped"] for facts in release.facts["rounds"])
    assert release.measurements[0].counts.sum() == pytest.approx(3000, abs=100) and spent() == 2
    for vault in (table.vault, home / "vault"):
        (store,) = vault.glob("data_sets/*/sites/*")
        assert len(list(store.glob("*.snapshot"))) == 1 and list(store.glob("*.sent"))
    command("vault", "verify")

    table.set({"compute.ray": "127.0.0.1:1"})
    command(*UNTIL)
    assert "No Ray cluster answers" in command("plan") and spent() == 2
    assert "3 rounds" in command("budget", "show", NAME)


def test_a_site_whose_node_is_missing_is_named_before_the_charge(table, cluster, command):
    table.set(sites_on(cluster[0], node="nowhere"))
    assert "Site far does not answer" in command(*UNTIL, status=2) and spent() == 0


def test_a_site_on_a_node_looks_for_repeated_ids_itself(table, cluster):
    address, _, home = cluster
    write_csv(home / "regulars.csv", [row | {"user_id": "ann"} for row in stays(50, 6)])
    table.set(sites_on(address))
    with pytest.warns(UserWarning, match="Site far"):
        hushtune.plan(overrides={"federation.sites.far.file": "~/regulars.csv"})
