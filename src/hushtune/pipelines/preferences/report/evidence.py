"""The tests of the reward against people that a run has, each beside the length rule.

They are read from `metrics.json` alone.
"""

from typing import NamedTuple

from hushtune.base.files import Json
from hushtune.engine.reports.text import format_percent, format_rate
from hushtune.pipelines.preferences.agreement import compute_wilson_interval

_GOOD_AGREEMENT = 0.65
# A noisy rate whose interval is wider than this says nothing.
_WIDEST_INTERVAL = 0.5


class AgreementTest(NamedTuple):
    """How often the reward picked the reply that some people picked."""

    people: str
    value: float
    interval: tuple[float, float]
    longer_wins: float | None
    """How often those people picked the longer reply. None for a release that did not measure it."""
    longer_wins_interval: tuple[float, float] | None = None
    """Its interval, if it is a noisy figure."""
    has_several_tastes: bool = False
    """Whether each rater was tested on their own cluster's reward, while `longer_wins` pools them all."""

    @property
    def is_vague(self) -> bool:
        """Whether the interval is so wide that it holds both chance and a good reward."""
        return self.interval[0] <= 0.5 and self.interval[1] >= _GOOD_AGREEMENT

    @property
    def beats_chance(self) -> bool:
        """Whether the whole interval lies above a half."""
        return self.interval[0] > 0.5

    @property
    def length_rule(self) -> float | None:
        """How often the longer reply wins, or None if that is unknown or all noise."""
        low, high = self.longer_wins_interval or (0, 0)
        return self.longer_wins if high - low <= _WIDEST_INTERVAL else None

    @property
    def only_matches_length(self) -> bool:
        """Whether it beats chance, but not clearly the better of "longer wins" and "shorter wins"."""
        if self.length_rule is None or not self.beats_chance:
            return False
        return self.interval[0] <= max(self.length_rule, 1 - self.length_rule)

    def contradicts(self, other: "AgreementTest") -> bool:
        """Return whether this test finds no lead over chance, for a reason other than having few votes."""
        if self.beats_chance or self.is_vague:
            return False
        return self.value <= 0.5 or self.interval[1] < other.interval[0]

    def describe(self) -> str:
        """Return a phrase that follows "The reward", with the agreement and the length rule's."""
        agrees = f"agrees with {self.people} {format_rate(self.value, self.interval)} of the time"
        if self.length_rule is None:
            return agrees
        rate, interval = self.length_rule, self.longer_wins_interval
        figure = format_rate(rate, interval) if interval else format_percent(rate)
        pooled = " over all tastes together" if self.has_several_tastes else ""
        return f"{agrees}, where the longer reply wins {figure}{pooled}"


def list_agreement_tests(metrics: Json) -> list[AgreementTest]:
    """Return the tests of the reward that labelled the pairs, the most telling first.

    That is the one on the private raters, unless it is vague and the public test is narrower.
    """
    tests = [test for test in (_find_private_test(metrics), _find_public_test(metrics)) if test]
    if tests and tests[0].is_vague:
        tests.sort(key=lambda test: test.interval[1] - test.interval[0])
    return tests


def read_calibration(figures: Json, clusters: int) -> AgreementTest | None:
    """Return the agreement that the reward stage measured as it trained, if it measured one."""
    if not (found := figures.get("calibration")):
        return None
    return _pair_noisy_rates(found, figures.get("longer_wins"))._replace(has_several_tastes=clusters > 1)


def _pair_noisy_rates(agreement: Json, longer_wins: Json | None) -> AgreementTest:
    """Return the test on the private raters, with the length rule if the release has it."""
    rule = (longer_wins["value"], longer_wins["interval"]) if longer_wins else (None, None)
    return AgreementTest("your raters", agreement["value"], agreement["interval"], *rule)


def _find_private_test(metrics: Json) -> AgreementTest | None:
    """Return the holdout's agreement or the calibration's, whichever better describes the labelling reward.

    The holdout measures the mixture of clusters, in which opposed tastes cancel.
    """
    calibration, held = read_calibration(metrics, metrics["taste"]["clusters"]), metrics.get("holdout")
    if not held or (calibration and _find_lone_cluster(metrics) is not None):
        return calibration
    return _pair_noisy_rates(held["agreement"], held["longer_wins"])


def _find_public_test(metrics: Json) -> AgreementTest | None:
    """Return the labelling reward's agreement with `data.public_test`, if that is set."""
    if not (test := metrics.get("public_test")):
        return None
    cluster = _find_lone_cluster(metrics)
    value = test["agreement"] if cluster is None else test["by_cluster"][str(cluster)]
    interval = compute_wilson_interval(value, test["pairs"])
    return AgreementTest("the public test", value, interval, test["longer_wins"])


def _find_lone_cluster(metrics: Json) -> int | None:
    """Return the number of the cluster that labelled the pairs, if it is one of several."""
    taste = metrics["taste"]
    return None if taste["clusters"] == 1 or taste["cluster"] is None else int(taste["cluster"])
