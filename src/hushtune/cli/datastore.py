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
@option("--file", metavar="FILE", help="Ask each of its prompts, in place of TEXT.")
@SET
@JSON
@option("--method", default="knn", help="knn, context, or none: the model alone.")
@option("--max-tokens", default=40)
@option("--temperature", default=0.0, help="0 takes the likeliest token.")
@option("--label", multiple=True, metavar="NAME[=WORD,...]", help="Classify among these; repeatable.")
@option("--neutral", help="The prompt's fixed part, to even out the labels.")
def ask(
    prompt: str | None,
    file: str | None,
    label: list[str],
    as_json: bool,
    method: str,
    overrides: dict[str, Any],
    **options: Any,
) -> None:
    """Go on with a text, or classify it, and name the documents behind the output."""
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
            say(*[text] * bool(label), *_format_answer(text, answer))
    if not as_json:
        say(answer.notice)


def _read_prompts(file: str) -> list[str]:
    """All of them, so that a fault in the last shows before the first is asked."""
    from hushtune.readers.layouts.prompts import iter_prompts
    from hushtune.readers.sources import resolve_source

    if not (prompts := list(iter_prompts(resolve_source(file, Path()), None))):
        raise BadInput(f"{file} holds no prompts.")
    return prompts


def _format_answer(prompt: str, answer: "hushtune.Answer") -> list[str]:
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
    """Put a file's documents in the store."""
    _print_change("added", hushtune.add_documents(file, **options), as_json)


@datastore.command()
@argument("ids", metavar="[ID]...", nargs=-1)
@SET
@JSON
@option("--id", "more", multiple=True, metavar="ID", help="The same as ID; repeatable.")
@option("--source", "sources", multiple=True, metavar="NAME", help="All documents of a source; repeatable.")
@option("--retrain", is_flag=True, help="Delete the model if it was trained on them.")
def remove(ids: list[str], more: list[str], as_json: bool, **options: Any) -> None:
    """Take documents out, with all that was computed from them."""
    _print_change("removed", hushtune.remove_documents([*ids, *more], **options), as_json)


@datastore.command("list")
@SET
@JSON
def list_documents(overrides: dict[str, Any], as_json: bool) -> None:
    """Show each document's id, source and licence."""
    from hushtune.pipelines.datastore.settings import NOTICE

    listed = hushtune.list_documents(overrides=overrides)
    rows = [(d.id, d.source, d.licence, d.tier, "model" if d.is_trained else "store") for d in listed]
    lines = format_table([("id", "source", "licence", "tier", "in"), *rows])
    print_result({"documents": listed, "notice": NOTICE}, [*lines, "", NOTICE], as_json)


def _format_credit(credit: "hushtune.Credit") -> list[str]:
    lead = "In context" if credit.share is None else f"{credit.share:.1%} from"
    quoted = textwrap.wrap(credit.passage, 100, initial_indent="  > ", subsequent_indent="  > ")
    return [f"{lead} {credit.id} ({credit.source}; {credit.licence or 'no licence given'})", *quoted, ""]


def _print_change(action: str, change: "hushtune.Change", as_json: bool) -> None:
    print_result(change, [f"Documents {action}: {len(change.ids):,}.", *change.notes, change.notice], as_json)
