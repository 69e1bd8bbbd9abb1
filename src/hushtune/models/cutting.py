"""A tokenizer takes over a hundred bytes a character, so a text loses first what could never be kept."""

# Far more than any token has.
CHARACTERS_PER_TOKEN = 128


def keep_start(text: str, tokens: int) -> str:
    return text[: CHARACTERS_PER_TOKEN * tokens]


def keep_end(text: str, tokens: int) -> str:
    return text[-CHARACTERS_PER_TOKEN * tokens :]
