"""The claim can be reviewed in one folder only while noise and SQL stay inside it."""

import ast
import re

import pytest
from helpers import ROOT

from hushtune.privacy.audit.calls import MECHANISMS
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.noise import Noise

SOURCE = ROOT / "src/hushtune"
# Whoever calls one of these states a sensitivity, or draws noise.
SAMPLERS = {
    *("BoundedSum", "clipped_total", "clipped_second_moment", "clipped_cross_moment"),
    *(name for name in vars(Noise) if not name.startswith("_")),
    *(m.__name__ for m in (Gaussian.add_noise, Gaussian.sample_units, Gaussian.hand_over)),
    *(
        m.__name__
        for m in (Allowance.add_part_of_noise, Allowance.exponential_choice, Allowance.thresholded_counts)
    ),
}


def samplers_in(code):
    nodes = list(ast.walk(ast.parse(code)))
    calls = [node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]
    names = {call.func.id for call in calls} | {
        node.attr for node in nodes if isinstance(node, ast.Attribute)
    }
    names |= {node.name for node in nodes if isinstance(node, ast.alias) and node.asname}
    return SAMPLERS & names or re.findall(r"l2_sensitivity=|\bNoise\((?!\))", code)


def files_with(find):
    return {path.relative_to(SOURCE) for path in SOURCE.rglob("*.py") if find(path.read_text())}


def test_only_the_mechanisms_draw_noise_or_state_a_sensitivity():
    """The audit does too, on made-up data."""
    folders = {path.parent.as_posix() for path in files_with(samplers_in)}
    assert folders == {"privacy/mechanisms", "privacy/audit"}


def test_only_the_audit_replaces_functions():
    folders = {path.parent.as_posix() for path in files_with(lambda code: "unittest.mock" in code)}
    assert folders == {"privacy/audit", "operations/audit"}


def test_the_replay_audit_records_every_way_to_a_noisy_answer():
    """A new mechanism that it did not know would make every replay differ, or go unchecked."""
    drawing = set()
    for path in (SOURCE / "privacy/mechanisms").glob("*.py"):
        for owner in (node for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)):
            for method in (node for node in owner.body if isinstance(node, ast.FunctionDef)):
                names = {node.attr for node in ast.walk(method) if isinstance(node, ast.Attribute)}
                if names & vars(Noise).keys():
                    drawing.add((owner.name, method.name))
    # These two take no exact input, and what they draw stays secret.
    secret = {("Gaussian", "sample_units"), ("AboveThreshold", "start")}
    assert drawing - secret <= {(owner.__name__, name) for owner, name, _ in MECHANISMS}


@pytest.mark.parametrize(
    "code",
    [
        "noise['x'].add_noise(t, 1)",
        "f = n.discrete_gaussian",
        "BoundedSum(t, 1)",
        "from c import BoundedSum as B",
        "exact._replace(l2_sensitivity=0.01)",
        "Noise(seeded.bytes)",
    ],
)
def test_a_stray_sampler_would_be_found(code):
    assert samplers_in(code)


def test_only_the_ledger_opens_a_transaction_on_it():
    found = files_with(lambda code: re.search(r"database(\.| import .*\b)transaction", code))
    assert {path.parent.as_posix() for path in found} == {"privacy/ledger"}
    others = {path.parent.as_posix() for path in files_with(lambda code: "import sqlite3" in code)}
    assert others == {"privacy/ledger", "base", "pipelines/datastore"}


def test_each_function_and_test_that_the_docs_name_exists():
    page = (ROOT / "docs/explanation/privacy.md").read_text()
    links = re.findall(r"\[`(\w+)`\]\(\.\./\.\./([\w/]+\.py)\)", page)
    assert len(links) > 20
    assert [
        link for link in links if not re.search(rf"(def|class) {link[0]}\b", (ROOT / link[1]).read_text())
    ] == []
