"""Cutting a huge text before it is tokenized.

A tokenizer needs over a hundred bytes of memory a character, so a text first loses what could never be kept.
"""

# Far more than any token has.
CHARACTERS_PER_TOKEN = 128


def keep_start(text: str, tokens: int) -> str:
    """Return a start of the text that is surely long enough to hold its first `tokens` tokens."""
    return text[: CHARACTERS_PER_TOKEN * tokens]


def keep_end(text: str, tokens: int) -> str:
    """Return an end of the text that is surely long enough to hold its last `tokens` tokens."""
    return text[-CHARACTERS_PER_TOKEN * tokens :]
