"""The commands and their arguments. It imports nothing slow, so that `--help` is instant."""

import argparse
from importlib.metadata import version
from typing import Any, NoReturn

from hushtune.base.errors import BadInput

_EXIT_STATUS = "Exit status: 0 done, 1 failed, 2 bad input or settings, 3 refused by the ledger or preflight."
_FLAGS: dict[str, dict[str, Any]] = {
    "set": {
        "action": "append",
        "default": [],
        "metavar": "KEY=VALUE",
        "help": "override a setting; repeatable",
    },
    "column": {
        "action": "append",
        "default": [],
        "metavar": "ROLE=NAME",
        "help": "name a column, as data.columns does; repeatable",
    },
    "encoding": {"metavar": "NAME", "help": "of a text file that is not UTF-8, such as cp1252 or utf-16"},
    "allow": {
        "action": "append",
        "default": [],
        "metavar": "CHECK",
        "help": "waive the refusal that names CHECK; repeatable; logged in the ledger",
    },
    "reason": {"metavar": "TEXT", "help": "why it is waived; published in the privacy statement"},
    "json": {"action": "store_true", "help": "print JSON"},
    "refresh": {"action": "store_true", "help": "for the private file's present content, not the snapshot"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See: {self.prog} --help")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="hushtune",
        description="Spend a differential-privacy budget once; get synthetic data to reuse for ever.",
        epilog=_EXIT_STATUS,
    )
    top.add_argument("--version", action="version", version=f"hushtune {version('hushtune')}")
    commands = top.add_subparsers(required=True, metavar="COMMAND")
    _add_setup(commands)
    _add_running(commands)
    _add_files(commands)
    _add_looking(commands)
    _add_benchmark(commands)
    _add_datastore(commands)
    _add_predict(commands)
    _add_vault(commands)
    return top


def _add_setup(commands: Any) -> None:
    init = _command(commands, "init", "make a workspace with a sample, and set up Git and DVC")
    init.add_argument("folder", metavar="DIR")
    init.add_argument(
        "--pipeline",
        default="preferences",
        metavar="NAME",
        help="preferences (the default), text, tables, datastore or federate",
    )
    init.add_argument(
        "--profile",
        default="laptop",
        help="laptop (the default), or server: larger models, for preferences only",
    )

    budget = commands.add_parser("budget", help="open, show or raise a data set's budget")
    group = budget.add_subparsers(required=True, metavar="VERB")
    opening = _command(
        group, "open", "create a data set's cap; never resets one", handler="cli.commands:budget_open"
    )
    opening.add_argument("name", metavar="NAME")
    opening.add_argument(
        "--epsilon", type=float, required=True, metavar="E", help="the cap on all runs together"
    )
    opening.add_argument("--delta", type=float, required=True, metavar="D")
    opening.add_argument(
        "--unit",
        choices=("record", "user"),
        help="fixed by the first charge; needed unless NAME is this workspace's data set",
    )
    showing = _command(
        group, "show", "the cap, what is spent, and every release", "json", handler="cli.commands:budget_show"
    )
    showing.add_argument("name", metavar="NAME")
    raising = _command(group, "raise", "raise the cap, and log why", handler="cli.commands:budget_raise")
    raising.add_argument("name", metavar="NAME")
    raising.add_argument("--epsilon", type=float, metavar="E", help="the new cap")
    raising.add_argument("--delta", type=float, metavar="D", help="the new cap")
    raising.add_argument("--reason", required=True, metavar="TEXT")
    revoking = _command(group, "revoke", "withdraw unused approvals", handler="cli.commands:budget_revoke")
    revoking.add_argument("name", metavar="NAME")
    summary = "after a restore, enter the charges that this workspace has seen"
    _command(group, "reconcile", summary, handler="cli.commands:budget_reconcile")


def _add_running(commands: Any) -> None:
    _command(
        commands,
        "plan",
        "what is cached, what would run, and its cost; spends nothing",
        "set",
        "json",
        "refresh",
    )
    _command(
        commands, "approve", "show the plan and approve it for one run", "set", "refresh", "allow", "reason"
    )
    run = _command(commands, "run", "run the pipeline", "set", "allow", "reason")
    run.add_argument(
        "--until", metavar="STAGE", help="stop after this stage; any release pays for all of them"
    )
    run.add_argument("--spend", action="store_true", help="approve the plan and run it, in one step")
    _command(commands, "stage", "run one stage, as dvc.yaml does").add_argument("stage", metavar="STAGE")
    summary = "start a Prefect server with its UI, and serve this workspace's flow"
    serve = _command(commands, "serve", summary, handler="cli.serve:serve")
    serve.add_argument("--cron", metavar="SCHEDULE", help="such as '0 3 * * 1', in UTC; default: no schedule")
    serve.add_argument(
        "--host", default="127.0.0.1", help="default: 127.0.0.1; any other needs a password of your own"
    )
    serve.add_argument("--port", type=int, default=4200, help="default: 4200")


def _add_files(commands: Any) -> None:
    def reader(name: str, summary: str) -> argparse.ArgumentParser:
        command = _command(commands, name, summary, "column", "encoding", handler=f"cli.files:{name}")
        command.add_argument(
            "file", metavar="FILE", help="a file, a folder, a quoted glob or hf://OWNER/NAME"
        )
        command.add_argument("--as-prompts", action="store_true", help="read it as data.prompts is read")
        return command

    check = reader("check", "show how a file is read (not private)")
    check.add_argument("--user-column", metavar="NAME", help="default: this workspace's, else user_id")
    check.add_argument(
        "--prompts", metavar="FILE", help="public prompts to compare; default: this workspace's"
    )
    reader("convert", "print a file's pairs as JSONL (not private)")
    summary = "write the synthetic pairs for other tools, with a data set card"
    export = _command(commands, "export", summary, "set", handler="cli.files:export")
    export.add_argument("folder", metavar="DIR", help="a new or empty folder")
    export.add_argument(
        "--format",
        action="append",
        default=[],
        metavar="NAME",
        help="trl, trl-conversational, openai or csv; repeatable; default: all",
    )
    _add_split(commands)


def _add_split(commands: Any) -> None:
    summary = "deal a table's rows out to made-up sites, for a federated study (not private)"
    split = _command(commands, "split", summary, "encoding", handler="pipelines.tables.splitting:command")
    split.add_argument("file", metavar="FILE")
    split.add_argument("folder", metavar="DIR", help="a new or empty folder; it gets a file for each site")
    split.add_argument("--sites", type=int, required=True, metavar="N")
    split.add_argument("--by", choices=("iid", "label", "clustered"), default="iid", help="default: iid")
    split.add_argument("--label", metavar="COLUMN", help="for --by label")
    split.add_argument(
        "--concentration",
        type=float,
        default=0.1,
        metavar="A",
        help="for --by label; lower skews more; default: 0.1",
    )
    split.add_argument("--user-column", metavar="NAME", help="keep each user's rows at one site")
    split.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")


def _add_looking(commands: Any) -> None:
    score = _command(
        commands,
        "score",
        "the released rewards against labelled pairs (not private)",
        "set",
        "json",
        "encoding",
    )
    score.add_argument("file", metavar="FILE")
    audit = _command(
        commands, "audit", "test each mechanism's epsilon on made-up data; spends nothing", "json"
    )
    audit.add_argument(
        "--trials", type=int, default=15_000, metavar="N", help="runs on each side; default: 15000"
    )


def _add_benchmark(commands: Any) -> None:
    summary = "agreement across epsilons, recipes and ablations, on public pairs (not private)"
    benchmark = _command(commands, "benchmark", summary, "json", "column", "encoding")
    benchmark.add_argument("file", metavar="FILE")
    benchmark.add_argument("--public", action="store_true", help="required: declare that FILE is public")
    benchmark.add_argument("--user-column", metavar="NAME", help="protect these raters; default: each record")
    benchmark.add_argument("--group-column", metavar="NAME", help="split by it; default: by conversation")
    benchmark.add_argument("--draws", type=int, default=3, metavar="N", help="of the noise; default: 3")
    benchmark.add_argument("--model", metavar="NAME", help="the embedder; default: all-MiniLM-L6-v2")
    benchmark.add_argument("--plot", metavar="FILE", help="png, svg or pdf; default: benchmark.png")


def _add_datastore(commands: Any) -> None:
    summary = "ask a datastore, or change its documents (no differential privacy)"
    group = commands.add_parser("datastore", help=summary).add_subparsers(required=True, metavar="VERB")

    def subcommand(name: str, summary: str, handler: str = "") -> argparse.ArgumentParser:
        return _command(group, name, summary, "set", "json", handler=f"cli.datastore:{handler or name}")

    ask = subcommand("ask", "go on with a text, or classify it, and name the documents behind the output")
    ask.add_argument("prompt", metavar="TEXT")
    ask.add_argument("--method", default="knn", help="knn (the default), context, or none: the model alone")
    ask.add_argument("--max-tokens", type=int, default=40, metavar="N", help="default: 40")
    ask.add_argument("--temperature", type=float, default=0.0, metavar="T", help="default: 0, the likeliest")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    ask.add_argument(
        "--label", metavar="NAME[=WORD,...]", help="classify among these; repeatable", **repeated
    )
    ask.add_argument("--neutral", metavar="TEXT", help="the prompt's fixed part, to even out the labels")
    add = subcommand("add", "put a file's documents in the store")
    add.add_argument("file", metavar="FILE", help="a file, a folder, a quoted glob or hf://OWNER/NAME")
    add.add_argument("--encoding", **_FLAGS["encoding"])
    remove = subcommand("remove", "take documents out, with all that was computed from them")
    remove.add_argument("ids", nargs="*", metavar="ID")
    remove.add_argument("--id", metavar="ID", help="the same as ID; repeatable", **repeated)
    remove.add_argument("--source", metavar="NAME", help="all documents of a source; repeatable", **repeated)
    remove.add_argument("--retrain", action="store_true", help="delete the model if it was trained on them")
    subcommand("list", "each document's id, source and licence", "listing")


def _add_predict(commands: Any) -> None:
    summary = "run a site's model from the federate pipeline"
    predict = _command(commands, "predict", summary, "json", handler="cli.predict:predict")
    predict.add_argument("model", metavar="MODEL", help="its folder, such as restricted/models/SITE")
    predict.add_argument("texts", nargs="+", metavar="TEXT")
    predict.add_argument("--question", metavar="TEXT", help="for a model that answers from the text")


def _add_vault(commands: Any) -> None:
    vault = commands.add_parser("vault", help="verify, back up, restore, move or purge what the vault holds")
    group = vault.add_subparsers(required=True, metavar="VERB")

    def subcommand(name: str, summary: str, *positionals: str) -> argparse.ArgumentParser:
        command = _command(group, name, summary, handler=f"cli.vault:vault_{name}")
        for positional in positionals:
            command.add_argument(positional, metavar=positional.upper())
        return command

    subcommand("verify", "check the ledger, every charge and every stored file")
    backup = subcommand("backup", "write the ledger, releases and removals to one private file", "file")
    backup.add_argument(
        "--now",
        action="store_true",
        help="do not wait for an unfinished plan; after a restore it costs again",
    )
    subcommand("restore", "fill an empty vault from a backup, or replace lost files in this one", "file")
    subcommand("id", "print this vault's id, for another host to export to")
    export = subcommand(
        "export", "close a data set here, and write it to a file for another vault", "name", "file"
    )
    export.add_argument(
        "--to", required=True, metavar="ID", help="what `hushtune vault id` prints on that host"
    )
    subcommand("import", "open a data set that was exported to this vault", "file")
    purge = subcommand(
        "purge",
        "delete a data set's snapshots, embeddings and log, or its datastore; keep its ledger and releases",
        "name",
    )
    purge.add_argument(
        "--models", action="store_true", help="also the only copy of a site's model on its node"
    )


def _command(
    commands: Any, name: str, summary: str, *flags: str, handler: str = ""
) -> argparse.ArgumentParser:
    # Abbreviations would become part of the interface, and `--s` must never mean `--spend`.
    command: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, allow_abbrev=False
    )
    command.set_defaults(handler=handler or f"cli.commands:{name}")
    for flag in flags:
        command.add_argument(f"--{flag}", **_FLAGS[flag])
    return command
