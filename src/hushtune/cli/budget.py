"""The subcommands of `hushtune budget`."""

from typing import Any

from click import Choice, argument, option

import hushtune
from hushtune.base.errors import BadInput
from hushtune.base.terminal import say
from hushtune.cli.display import format_budget, format_budget_line
from hushtune.cli.options import JSON, commands, print_result


@commands.group()
def budget() -> None:
    """Open, show, raise or reconcile a data set's privacy budget."""


@budget.command("open")
@argument("name")
@option("--epsilon", type=float, required=True, help="The cap on epsilon, for all runs together.")
@option("--delta", type=float, required=True, help="The cap on delta, for all runs together.")
@option(
    "--unit",
    type=Choice(["record", "user"]),
    help="Protect each record, or all of a user's records. By default this workspace's privacy.unit; on "
    "real data, record must be chosen outright.",
)
def open_budget(name: str, **terms: Any) -> None:
    """Create a data set's budget: the cap on what all its runs may spend.

    NAME is the data set's name, as data.name has it. It never resets a budget, and the first charge fixes the
    unit.
    """
    opened = hushtune.open_budget(name, **terms)
    say(format_budget_line(opened))
    if opened.unit == "record" and not (
        terms["unit"] or name.startswith("sample-") or _has_chosen_unit(name)
    ):
        say("If no person has several records, add --unit record. Otherwise set privacy.unit to user.")


def _has_chosen_unit(name: str) -> bool:
    """Return whether this folder is a workspace of the named data set in which someone chose the unit."""
    from hushtune.engine.workspace import Workspace

    try:
        workspace = Workspace.load(".")
    except BadInput:
        return False
    return name in workspace.settings.payers() and workspace.asks_for_unit


@budget.command("show")
@argument("name")
@JSON
def show_budget(name: str, as_json: bool) -> None:
    """Show a budget's cap, what it has spent, every release and its log.

    NAME is the data set's name, as data.name has it.
    """
    found = hushtune.show_budget(name)
    print_result(found, format_budget(found), as_json)


@budget.command("raise")
@argument("name")
@option("--epsilon", type=float, help="The new cap on epsilon. By default it stays as it is.")
@option("--delta", type=float, help="The new cap on delta. By default it stays as it is.")
@option("--reason", required=True, help="Why the cap is raised. It is logged in the ledger.")
def raise_budget(name: str, **terms: Any) -> None:
    """Raise a budget's cap, and log why.

    NAME is the data set's name, as data.name has it.
    """
    say(format_budget_line(hushtune.raise_budget(name, **terms)))


@budget.command()
@argument("name")
def revoke(name: str) -> None:
    """Withdraw a data set's unused approvals, and any standing approval.

    NAME is the data set's name, as data.name has it.
    """
    say(f"Approvals withdrawn: {hushtune.revoke_approvals(name)}.")


@budget.command()
def reconcile() -> None:
    """After a restore, enter in the ledger the charges that this workspace has seen.

    Run it in every workspace before you spend again. It reads the charges from hushtune.lock.
    """
    say(format_budget_line(hushtune.reconcile_budget()))
