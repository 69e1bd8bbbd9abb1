"""The `hushtune` command, with the toy pipeline."""

import sys

from hushtune.cli import program
from toy_pipeline import register

register()
sys.exit(program())
