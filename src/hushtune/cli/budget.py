"""The subcommands of `hushtune budget`."""

from typing import Any

from click import Choice, argument, option

import hushtune
from hushtune.base.terminal import say
from hushtune.cli.display import format_budget, format_budget_line
from hushtune.cli.options import JSON, commands, print_result


@commands.group()
def budget() -> None:
    """Open, show or raise a data set's budget."""


@budget.command("open")
@argument("name")
@option("--epsilon", type=float, required=True, help="The cap on all runs together.")
@option("--delta", type=float, required=True)
@option("--unit", type=Choice(["record", "user"]), help="On real data, record must be asked for.")
def open_budget(name: str, **terms: Any) -> None:
    """Create a data set's cap. It never resets one, and the first charge fixes the unit."""
    opened = hushtune.open_budget(name, **terms)
    say(format_budget_line(opened))
    if opened.unit == "record" and not (terms["unit"] or name.startswith("sample-")):
        say("If no person has several records, add --unit record. Otherwise set privacy.unit to user.")


@budget.command("show")
@argument("name")
@JSON
def show_budget(name: str, as_json: bool) -> None:
    """Show the cap, what is spent, and every release."""
    print_result(found := hushtune.show_budget(name), format_budget(found), as_json)


@budget.command("raise")
@argument("name")
@option("--epsilon", type=float, help="The new cap.")
@option("--delta", type=float, help="The new cap.")
@option("--reason", required=True)
def raise_budget(name: str, **terms: Any) -> None:
    """Raise the cap, and log why."""
    say(format_budget_line(hushtune.raise_budget(name, **terms)))


@budget.command()
@argument("name")
def revoke(name: str) -> None:
    """Withdraw unused and standing approvals."""
    say(f"Approvals withdrawn: {hushtune.revoke_approvals(name)}.")


@budget.command()
def reconcile() -> None:
    """After a restore, enter the charges that this workspace has seen."""
    say(format_budget_line(hushtune.reconcile_budget()))
