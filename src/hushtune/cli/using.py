"""The commands that use a finished reward or model. They need no vault."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from click import IntRange, argument, option

import hushtune
from hushtune.base.terminal import say, warn
from hushtune.cli.options import ENCODING, JSON, commands, print_result


@commands.command()
@argument("file")
@ENCODING
@option(
    "--reward",
    "folder",
    default=".",
    metavar="DIR",
    help="The folder of a workspace, or of an exported reward.",
)
@option(
    "--cluster",
    type=int,
    help="The number of the cluster of raters whose reward is used. By default that of pairs.cluster.",
)
def rank(file: str, folder: str, cluster: int | None, encoding: str | None) -> None:
    """Score each row's replies with the released reward, and order them best first.

    Each row of FILE has a prompt, and replies from any model, in a list or in columns such as response_a and
    response_b. It prints JSON Lines.
    """
    from hushtune.pipelines.preferences.api import rank_replies
    from hushtune.readers.sources import resolve_source

    for row in rank_replies(resolve_source(file, private=True, encoding=encoding), Path(folder), cluster):
        # JSON has no NaN or infinity, so a passed-through cell that holds one becomes null.
        print(json.dumps(json.loads(json.dumps(row, default=str), parse_constant=lambda name: None)))


@commands.command()
@argument("prompt", required=False)
@option("--max-tokens", default=128, type=IntRange(1), help="The most tokens in each reply.")
def chat(prompt: str | None, max_tokens: int) -> None:
    """Show the tuned model's reply beside that of its base model.

    Without PROMPT it is a conversation, with a turn for each line, until Ctrl-D.
    """
    from hushtune.engine.workspace import Workspace
    from hushtune.pipelines.preferences.api import start_conversation

    models = start_conversation(Workspace.load("."), max_tokens)
    for turn in filter(str.strip, _read_typed_lines() if prompt is None else [prompt]):
        for name, reply in models.replies_to(turn).items():
            first, *others = reply.split("\n")
            say(f"{name:<7}{first}", *(f"{'':<7}{line}" for line in others), "")


def _read_typed_lines() -> Iterator[str]:
    """Yield each line that the user types, until the input ends."""
    while True:
        try:
            yield input("you    " if sys.stdin.isatty() else "")
        except EOFError:
            return


@commands.command()
@argument("model")
@argument("texts", metavar="TEXT...", nargs=-1, required=True)
@JSON
@option(
    "--question", help="The question to answer from each text, for a model whose task is to answer questions."
)
def predict(model: str, texts: list[str], question: str | None, as_json: bool) -> None:
    """Run a site's model from the federate pipeline on some texts.

    MODEL is its folder, such as restricted/models/SITE. Each TEXT gets one output.
    """
    found = hushtune.predict(model, texts, question=question)
    print_result(found, found.outputs, as_json)
    if not as_json:
        warn(found.notice)
