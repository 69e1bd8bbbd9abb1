"""A Modelfile, with which Ollama puts a prompt to a model just as it was put during tuning.

Left to itself, Ollama picks the nearest of its own templates, which lacks a default system prompt and the
switch that turns thinking off.
"""

import json
from typing import Any

from hushtune.models.template import PLACEHOLDER, render_question, tokenize

_TEMPLATE = (
    "{{ if .System }}%s{{ .System }}%s{{ else }}%s{{ end }}{{ range .Messages }}"
    '{{ if eq .Role "user" }}{{ .Content }}{{ else if eq .Role "assistant" }}%s{{ .Content }}%s{{ end }}'
    "{{ end }}%s"
)


def format_modelfile(tokenizer: Any) -> str:
    """Return the Modelfile for the folder that it lies in, with the tokenizer's chat template in Go's syntax.

    The template covers system, user and assistant turns, and no tools.
    """
    opening, to_assistant, to_user, closing = _render_around(tokenizer, "user", "assistant", "user")
    before_system, after_system, _ = _render_around(tokenizer, "system", "user")
    template = _TEMPLATE % (before_system, after_system, opening, to_assistant, to_user, closing)
    # Ollama's default penalty would change the replies that were judged.
    return f'FROM .\nTEMPLATE """{template}"""\nPARAMETER repeat_penalty 1\n'


def _render_around(tokenizer: Any, *roles: str) -> list[str]:
    """Return the text before, between and after turns of these roles, each as a constant of a Go template."""
    text = render_question(tokenizer, [{"role": role, "content": PLACEHOLDER} for role in roles])
    if tokenizer("a").input_ids[0] == tokenizer.bos_token_id != tokenize(tokenizer, "a")[0]:
        # Ollama adds it, as this tokenizer does.
        text = text.removeprefix(tokenizer.bos_token)
    return ["{{ " + json.dumps(part, ensure_ascii=False) + " }}" for part in text.split(PLACEHOLDER)]
