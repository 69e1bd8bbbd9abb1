"""OpenAssistant's message trees, nested or one message a row. A whole tree is one record."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hushtune.base.files import Json
from hushtune.readers import limits
from hushtune.readers.cells import get_value, is_blank, parse_flag, parse_number
from hushtune.readers.dialogue import ASSISTANT, join_turns
from hushtune.readers.faults import BadRow
from hushtune.readers.layouts.messages import parse_turns
from hushtune.readers.layouts.votes import Vote
from hushtune.readers.shared_rows import parse_shared_cell
from hushtune.readers.users import parse_user_id


def get_root(tree: Json) -> Json:
    """Return the first message of a nested tree, which holds the others under `replies`."""
    root = parse_shared_cell(get_value(tree, "prompt"))
    if not isinstance(root, dict):
        raise BadRow("a message tree's prompt is not a message")
    return root


def is_root(message: Json) -> bool:
    """Tell whether a message has no parent."""
    return is_blank(get_value(message, "parent_id"))


def assemble_tree(messages: Sequence[Json]) -> Json | None:
    """Nest one tree's flat messages under each other as `replies`, and return the root or None.

    A filter, such as by language, may have taken a message out. What follows it then lacks its conversation,
    and is left out too.
    """
    nodes = {str(get_value(message, "message_id")): {**message, "replies": []} for message in messages}
    roots = [node for node in nodes.values() if is_root(node)]
    if len(nodes) < len(messages):
        raise BadRow("a message tree has the same message twice")
    if len(roots) > 1:
        raise BadRow("a message tree has several messages with no parent")
    for node in nodes.values():
        parent = None if is_root(node) else nodes.get(str(get_value(node, "parent_id")))
        if parent:
            parent["replies"].append(node)
    return roots[0] if roots else None


def read_votes(root: Json) -> list[Vote]:
    """Return a vote for each message in a tree that has several assistant replies, but for deleted ones."""
    votes, characters = [], 0
    for thread in _iter_threads(root):
        answers = [
            reply
            for reply in _get_replies(thread[-1])
            if _parse_turn(reply)[0] == ASSISTANT and not _is_deleted(reply)
        ]
        ranks = [parse_number(get_value(answer, "rank"), "rank") for answer in answers]
        if len(answers) > 1:
            scores = [None if rank is None else -rank for rank in ranks]
            prompt = join_turns(list(map(_parse_turn, thread)))
            votes.append(Vote(prompt, [_parse_turn(answer)[1] for answer in answers], scores, root))
            characters += len(prompt)
            limits.check_pairs_size(characters)
    return votes


def get_author(message: Json, column: str) -> str:
    """Return the id of the user who wrote a message, or "" if it has none, as a model's reply may."""
    return "" if is_blank(get_value(message, column)) else parse_user_id(message, column)


def split_by_author(root: Json, column: str) -> Iterator[tuple[str, Json]]:
    """Yield each author who begins a thread, and the tree without others' messages or what follows them."""

    def try_get_author(message: Json) -> str | None:
        """Return a message's author, "" if it has none, or None if the id cannot be read."""
        with suppress(BadRow):
            return get_author(message, column)
        return None

    def find_first_authors(message: Json) -> set[str | None]:
        """Return the first author on each path down from a message."""
        author = try_get_author(message)
        return {author} if author != "" else set().union(*map(find_first_authors, _get_replies(message)))

    def prune(message: Json, author: str, depth: int = 0) -> Json:
        """Return a message with only the replies by this author or by nobody, at every depth."""
        if depth > limits.NESTING:
            # This author's part is over the limit, and to overflow the stack would lose the others' too.
            return message
        # Malformed replies are left for `read_votes` to refuse, in this author's tree alone.
        with suppress(BadRow):
            own = (reply for reply in _get_replies(message) if try_get_author(reply) in ("", author))
            return message | {"replies": [prune(reply, author, depth + 1) for reply in own]}
        return message

    for author in sorted(filter(None, find_first_authors(root))) or [""]:
        yield author, prune(root, author)


def select_reachable(messages: Sequence[Json]) -> list[Json]:
    """Return those of a tree's flat messages that can be reached from a root."""
    children: dict[str, list[Json]] = {}
    for message in messages:
        if not is_root(message):
            children.setdefault(str(get_value(message, "parent_id")), []).append(message)
    found = [message for message in messages if is_root(message)]
    for message in found:
        found += children.pop(str(get_value(message, "message_id")), [])
    return found


def find_sole_author(root: Json, column: str) -> str | None:
    """Return the id of a tree's only author, or None if it has none. Raise `BadRow` if it has several.

    A tree is one user's only if nobody else wrote in it: its pairs quote all of its messages.
    """
    authors = {get_author(thread[-1], column) for thread in _iter_threads(root)} - {""}
    if len(authors) > 1:
        raise BadRow("a message tree has several authors, so no one user owns it. Set privacy.unit to record")
    return next(iter(authors), None)


def _iter_threads(root: Json) -> Iterator[list[Json]]:
    """Yield, for each message of a tree, the list of messages from the root down to it."""
    waiting = [[root]]
    while waiting:
        thread = waiting.pop()
        yield thread
        if 2 * len(thread) > limits.NESTING:
            raise BadRow(limits.TOO_DEEP)
        waiting += [[*thread, reply] for reply in _get_replies(thread[-1])]


def _get_replies(message: Json) -> list[Json]:
    """Return the messages directly under a message of a tree."""
    replies = message.get("replies") or []
    if not (isinstance(replies, list) and all(isinstance(reply, dict) for reply in replies)):
        raise BadRow("a message's replies are not a list of messages")
    return replies


def _parse_turn(message: Json) -> tuple[str, str]:
    """Return the speaker label and the text of a tree's message."""
    turns = parse_turns([{field: get_value(message, field) for field in ("role", "text")}], "tree")
    return (turns or [])[0]


def _is_deleted(message: Json) -> bool:
    """Tell whether a tree's message is marked as deleted."""
    return parse_flag(get_value(message, "deleted"), "'deleted' field")
