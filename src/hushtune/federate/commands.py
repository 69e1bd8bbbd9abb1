"""What `hushtune predict` prints."""

import json
from argparse import Namespace
from dataclasses import asdict

from hushtune.federate import verbs
from hushtune.terminal import say, warn


def predict(arguments: Namespace) -> None:
    found = verbs.predict(arguments.model, arguments.texts, question=arguments.question)
    if arguments.json:
        print(json.dumps(asdict(found), indent=2))
    else:
        say(*found.outputs)
        warn(found.notice)
