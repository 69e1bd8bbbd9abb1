"""What `hushtune datastore` prints around the pipeline's `api`."""

import json
import textwrap
from argparse import Namespace
from dataclasses import asdict

from hushtune.base.settings import parse_overrides
from hushtune.base.terminal import say, table
from hushtune.pipelines.datastore import api
from hushtune.pipelines.datastore.results import Change, Credit
from hushtune.pipelines.datastore.settings import NOTICE


def ask(arguments: Namespace) -> None:
    labels = [label.partition("=") for label in arguments.label]
    answer = api.ask(
        arguments.prompt,
        labels={name: words.split(",") if equals else [] for name, equals, words in labels},
        overrides=parse_overrides(arguments.set),
        **{name: getattr(arguments, name) for name in ("method", "max_tokens", "temperature", "neutral")},
    )
    ranked = sorted(answer.labels.items(), key=lambda item: -item[1])
    output = table([(name, f"{chance:.1%}") for name, chance in ranked]) or (
        arguments.prompt + answer.text
    ).split("\n")
    credits = [line for credit in answer.credits for line in _credited(credit)]
    _show(arguments, asdict(answer), [*output, "", *(credits or ["No stored document is behind this.", ""])])


def add(arguments: Namespace) -> None:
    _changed(
        arguments,
        "added",
        api.add_documents(
            arguments.file, encoding=arguments.encoding, overrides=parse_overrides(arguments.set)
        ),
    )


def remove(arguments: Namespace) -> None:
    change = api.remove_documents(
        arguments.ids + arguments.id,
        sources=arguments.source,
        retrain=arguments.retrain,
        overrides=parse_overrides(arguments.set),
    )
    _changed(arguments, "removed", change)


def listing(arguments: Namespace) -> None:
    listed = api.list_documents(overrides=parse_overrides(arguments.set))
    rows = [(d.id, d.source, d.licence, d.tier, "model" if d.is_trained else "store") for d in listed]
    lines = table([("id", "source", "licence", "tier", "in"), *rows])
    _show(arguments, {"documents": list(map(asdict, listed)), "notice": NOTICE}, [*lines, ""])


def _credited(credit: Credit) -> list[str]:
    lead = "In context" if credit.share is None else f"{credit.share:.1%} from"
    quoted = textwrap.wrap(credit.passage, 100, initial_indent="  > ", subsequent_indent="  > ")
    return [f"{lead} {credit.id} ({credit.source}; {credit.licence or 'no licence given'})", *quoted, ""]


def _changed(arguments: Namespace, verb: str, change: Change) -> None:
    _show(arguments, asdict(change), [f"Documents {verb}: {len(change.ids):,}.", *change.notes])


def _show(arguments: Namespace, value: object, lines: list[str]) -> None:
    if arguments.json:
        print(json.dumps(value, indent=2))
    else:
        say(*lines, NOTICE)
