"""The preflight's checks by name: whether a finding is private, and what a waiver does to the claim."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """A named kind of finding of the preflight, and how a refusal for it is handled."""

    name: str
    is_private: bool
    """Whether its finding is a fact about the records, and so for the operator alone."""
    can_be_waived: bool = False
    caveat: str = ""
    """What the privacy statement says once it is waived."""
    is_bad_input: bool = False


PUBLIC_INPUT = Check(
    "public-input",
    is_private=True,
    can_be_waived=True,
    caveat="A public input may share text or rows with the private data. Nothing in it is protected.",
)
REPEATED_IDS = Check(
    "repeated-ids",
    is_private=True,
    can_be_waived=True,
    caveat="A person who has several records is protected only as a group of that size.",
)
PEOPLE_COLUMN = Check(
    "people-column",
    is_private=True,
    can_be_waived=True,
    caveat="A column whose values are published may name people, who are not protected by it.",
)
DUPLICATE_FILES = Check(
    "duplicate-files",
    is_private=True,
    can_be_waived=True,
    caveat="Two private files may hold the same records. A record that is in both is two units.",
)
SECOND_BUDGET = Check(
    "second-budget",
    is_private=True,
    can_be_waived=True,
    caveat="Another budget may have spent on the same records. For people in both, the epsilons add up.",
)
COLLUDERS = Check(
    "colluders",
    is_private=False,
    can_be_waived=True,
    caveat="The claim does not hold against a site, which can take away its own part of the noise.",
)
TRACKED_FILE = Check(
    "tracked-file",
    is_private=False,
    can_be_waived=True,
    caveat="The private file may be in Git or DVC, where nothing protects it.",
)
CHANGED_UNITS = Check(
    "changed-units",
    is_private=True,
    can_be_waived=True,
    caveat="A unit whose id or key has changed may count in several batches.",
)
RESTORED = Check(
    "restored",
    is_private=False,
    can_be_waived=True,
    caveat="The ledger was restored from a backup. Whoever was in a batch that it lacks may be in two.",
)
UNFIT_CELLS = Check("unfit-cells", is_private=True, can_be_waived=True, is_bad_input=True)
TOO_FEW_UNITS = Check(
    "too-few-units",
    is_private=True,
    can_be_waived=True,
    caveat="This waiver suggests that the data set has few units, and no noise hides that.",
)
STORE_OWNER = Check("store-owner", is_private=False, can_be_waived=True)
OUTDATED = Check("outdated", is_private=False)
SAMPLE = Check("sample", is_private=False)
UNSTATED = Check("unstated", is_private=False)
SETTINGS = Check("settings", is_private=False, is_bad_input=True)
CONTENT = Check("content", is_private=True, is_bad_input=True)
WARNING = Check("warning", is_private=True)
NOTICE = Check("notice", is_private=True)
"""No fault: something that the operator should read before approving."""

CHECKS = {
    check.name: check
    for check in (
        *(PUBLIC_INPUT, REPEATED_IDS, DUPLICATE_FILES, SECOND_BUDGET, COLLUDERS, TRACKED_FILE, STORE_OWNER),
        *(UNFIT_CELLS, TOO_FEW_UNITS, CHANGED_UNITS, RESTORED, PEOPLE_COLUMN),
        *(OUTDATED, SAMPLE, UNSTATED, SETTINGS, CONTENT, WARNING, NOTICE),
    )
}
