"""The subcommands of `hushtune datastore`."""

import json
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any

from click import argument, option

import hushtune
from hushtune.base.errors import BadInput
from hushtune.base.terminal import format_table, say
from hushtune.cli.options import ENCODING, JSON, SET, commands, print_result


@commands.group()
def datastore() -> None:
    """Ask a datastore, or change its documents (no differential privacy)."""


@datastore.command()
@argument("prompt", metavar="[TEXT]", required=False)
@option(
    "--file",
    metavar="FILE",
    help="Ask each prompt of this file, in place of TEXT. With --json, each answer is one line.",
)
@SET
@JSON
@option(
    "--method",
    default="knn",
    help="How the store is used: knn mixes in its nearest tokens, context puts the best passage before the "
    "prompt, and none asks the model alone.",
)
@option("--max-tokens", default=40, help="The most tokens to generate.")
@option("--temperature", default=0.0, help="The sampling temperature. 0 always takes the likeliest token.")
@option(
    "--label",
    multiple=True,
    metavar="NAME[=WORD,...]",
    help="Classify the text among labels: give one for each, with the words that stand for it if they are "
    "not its name.",
)
@option(
    "--neutral",
    help="With --label: the part of the prompt that is the same for every text. It evens out labels that "
    "are likely after any text.",
)
def ask(
    prompt: str | None,
    file: str | None,
    label: list[str],
    as_json: bool,
    method: str,
    overrides: dict[str, Any],
    **options: Any,
) -> None:
    """Continue or classify a text, and name the documents behind the output.

    TEXT is the prompt. The output may quote the stored documents.
    """
    if (prompt is None) == (file is None):
        raise BadInput("Give either a text or --file.")
    parts = (text.partition("=") for text in label)
    options["labels"] = {name: words.split(",") if eq else [] for name, eq, words in parts}
    store = hushtune.load_datastore(method=method, overrides=overrides)
    if prompt is not None:
        answer = store.ask(prompt, **options)
        print_result(answer, [*_format_answer(prompt, answer), answer.notice], as_json)
        return
    for text in _read_prompts(str(file)):
        answer = store.ask(text, **options)
        if as_json:
            print(json.dumps({"prompt": text, **asdict(answer)}), flush=True)
        else:
            if label:
                say(text)
            say(*_format_answer(text, answer))
    if not as_json:
        say(answer.notice)


def _read_prompts(file: str) -> list[str]:
    """Read all of a file's prompts, so that a fault in the last shows before the first is asked."""
    from hushtune.readers.layouts.prompts import iter_prompts
    from hushtune.readers.sources import resolve_source

    if not (prompts := list(iter_prompts(resolve_source(file, Path()), None))):
        raise BadInput(f"{file} holds no prompts.")
    return prompts


def _format_answer(prompt: str, answer: "hushtune.Answer") -> list[str]:
    """Return the lines that show a datastore's answer, and the documents behind it."""
    ranked = sorted(answer.labels.items(), key=lambda item: -item[1])
    output = format_table([(name, f"{chance:.1%}") for name, chance in ranked]) or (
        prompt + answer.text
    ).split("\n")
    credits = [line for credit in answer.credits for line in _format_credit(credit)]
    return [*output, "", *(credits or ["No stored document is behind this.", ""])]


@datastore.command()
@argument("file")
@SET
@JSON
@ENCODING
def add(file: str, as_json: bool, **options: Any) -> None:
    """Put a file's documents in the datastore.

    FILE is a file, a folder, a quoted glob or hf://OWNER/NAME.
    """
    _print_change("added", hushtune.add_documents(file, **options), as_json)


@datastore.command()
@argument("ids", metavar="[ID]...", nargs=-1)
@SET
@JSON
@option(
    "--id",
    "more",
    multiple=True,
    metavar="ID",
    help="The id of a document to remove, as an option in place of ID. Repeatable.",
)
@option(
    "--source",
    "sources",
    multiple=True,
    metavar="NAME",
    help="Remove all the documents of this source. Repeatable.",
)
@option(
    "--retrain",
    is_flag=True,
    help="Allow removing documents that the model was trained on. The model is deleted, and the next run "
    "trains it again.",
)
def remove(ids: list[str], more: list[str], as_json: bool, **options: Any) -> None:
    """Take documents out of the datastore, with all that was computed from them.

    Each ID is a document's id, as `hushtune datastore list` shows it.
    """
    _print_change("removed", hushtune.remove_documents([*ids, *more], **options), as_json)


@datastore.command("list")
@SET
@JSON
def list_documents(overrides: dict[str, Any], as_json: bool) -> None:
    """List each document's id, source and licence, and whether it is in the model or the store."""
    from hushtune.pipelines.datastore.settings import NOTICE

    listed = hushtune.list_documents(overrides=overrides)
    rows = [(d.id, d.source, d.licence, d.tier, "model" if d.is_trained else "store") for d in listed]
    lines = format_table([("id", "source", "licence", "tier", "in"), *rows])
    print_result({"documents": listed, "notice": NOTICE}, [*lines, "", NOTICE], as_json)


def _format_credit(credit: "hushtune.Credit") -> list[str]:
    """Return the lines that name and quote one document behind an answer."""
    lead = "In context" if credit.share is None else f"{credit.share:.1%} from"
    quoted = textwrap.wrap(credit.passage, 100, initial_indent="  > ", subsequent_indent="  > ")
    return [f"{lead} {credit.id} ({credit.source}; {credit.licence or 'no licence given'})", *quoted, ""]


def _print_change(action: str, change: "hushtune.Change", as_json: bool) -> None:
    """Print how many documents were added or removed, with the store's notes."""
    print_result(change, [f"Documents {action}: {len(change.ids):,}.", *change.notes, change.notice], as_json)
