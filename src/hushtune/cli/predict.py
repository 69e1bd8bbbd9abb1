"""What `hushtune predict` prints."""

import json
from argparse import Namespace
from dataclasses import asdict

from hushtune.base.terminal import say, warn
from hushtune.pipelines.federate import api


def predict(arguments: Namespace) -> None:
    found = api.predict(arguments.model, arguments.texts, question=arguments.question)
    if arguments.json:
        print(json.dumps(asdict(found), indent=2))
    else:
        say(*found.outputs)
        warn(found.notice)
