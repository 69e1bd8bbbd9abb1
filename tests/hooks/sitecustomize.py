"""Loaded through PYTHONPATH by the Prefect server and every Python process that test_leaks.py starts.

It notes each host that the process looks up or connects to, and stops any that is not loopback.
With BREAK_TOKENIZER it also makes the embed stage warn and fail, quoting the text that it was given.
"""

import os
import sys

LOOPBACK = {"127.0.0.1", "::1", "localhost"}


def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
        host = arguments[0].decode() if isinstance(arguments[0], bytes) else arguments[0]
    else:
        return
    with open(os.environ["HOSTS_LOG"], "a") as log:  # noqa: PTH123
        log.write(f"{host}\n")
    if host not in LOOPBACK:
        raise OSError(f"the test allows no connection to {host}")


sys.addaudithook(watch)

if os.environ.get("BREAK_TOKENIZER"):
    import logging
    import warnings

    from hushtune.engine.stage import PrivateStage

    def embed(settings, pairs, models):
        telling = f"{len(pairs)} rows, such as {pairs[0]}"
        warnings.warn(telling, stacklevel=1)
        logging.getLogger("transformers.tokenization_utils").warning(telling)
        raise ValueError("cannot tokenize") from KeyError(telling)

    def define_with_broken_embed(stage, *arguments, define=PrivateStage.__init__, **options):
        define(stage, *arguments, **options)
        if stage.name == "embed":
            object.__setattr__(stage, "run", embed)

    PrivateStage.__init__ = define_with_broken_embed
