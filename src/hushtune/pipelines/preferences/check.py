"""What `hushtune check` says of a file. It is all exact, so it goes to the operator and is never stored."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from hushtune.base.files import Json
from hushtune.engine.same_text import hash_text
from hushtune.pipelines.preferences.settings import Embed
from hushtune.pipelines.preferences.truncation import TruncationCounter
from hushtune.readers.cells import find_column
from hushtune.readers.dialogue import extract_user_turns
from hushtune.readers.faults import BadRow, UnreadableFile
from hushtune.readers.layouts.pairs import FIELDS, explain_no_pairs, find_vote_user
from hushtune.readers.layouts.prompts import iter_prompts
from hushtune.readers.layouts.records import ReadOptions, Record, guard_row, read_records
from hushtune.readers.layouts.roles import RATED
from hushtune.readers.layouts.votes import Vote, expand_to_pairs, normalize_line_ends
from hushtune.readers.sources import Source

_LISTED = 5
_RATED = (
    "All the ratings for one prompt are one record. With privacy.unit user, a user's ratings are paired only "
    "with their own."
)
_LIKE_USERS = ("user_id", "user", "rater", "rater_id", "annotator", "completed_by", "worker", "judge")


@dataclass(frozen=True)
class CheckOptions:
    """The settings under which `hushtune check` looks at a file of pairs."""

    user_column: str
    embed: Embed
    prompts: Source | None
    prompt_column: str | None


def describe_pairs(source: Source, reading: ReadOptions, options: CheckOptions) -> list[str]:
    """Return the lines that `hushtune check` prints on a file of pairs: layout, counts and the first pair."""
    files: list[str] = []
    tally, users = _PairCounts(), _UserCounts(options.user_column)
    truncations = TruncationCounter(options.embed)
    shared = _SharedPrompts(options.prompts, options.prompt_column)
    reading = replace(reading, on_file=lambda file, kind: files.append(f"{file}: {kind}"))
    for record in read_records(source, reading):
        with guard_row(source, record.place, record.row):
            pairs = expand_to_pairs(record.votes)
        tally.add(record, [pair for _, pair in pairs])
        for vote, pair in pairs:
            users.add(record, vote, pair)
            truncations.add(pair)
            shared.add(pair)
    if tally.first is None:
        raise UnreadableFile(
            source, explain_no_pairs(tally.kind), f"{tally.ties} ties, and {tally.unjudged} left unjudged"
        )
    return [
        *_abridge(files, "files"),
        *tally.describe(),
        truncations.describe(),
        users.describe(),
        *shared.describe(),
        "The first pair:",
        *(f"  {name:<9}{_shorten(tally.first[name])}" for name in FIELDS),
    ]


def describe_prompts(source: Source, column: str | None, private: Iterable[Json]) -> list[str]:
    """Return the lines that `hushtune check` prints on public prompts, warning of any that are private."""
    files: list[str] = []
    prompts = list(iter_prompts(source, column, lambda file, kind: files.append(f"{file}: {kind}")))
    if not prompts:
        raise UnreadableFile(source, "it holds no prompts")
    shared = _SharedPrompts(None, None, {hash_text(prompt): prompt for prompt in prompts})
    for pair in private:
        shared.add(pair)
    counts = f"{len(prompts)} prompts; {len(set(prompts))} different ones."
    return [*_abridge(files, "files"), counts, *shared.describe(), "The first:", f"  {_shorten(prompts[0])}"]


@dataclass
class _PairCounts:
    """Running counts of a file's records, pairs, ties and faulty pairs."""

    records: int = 0
    several: int = 0
    ties: int = 0
    unjudged: int = 0
    pairs: int = 0
    equal: int = 0
    empty: int = 0
    no_prompt: int = 0
    first: Json | None = None
    kind: str = ""
    layouts: Counter[str] = field(default_factory=Counter)

    def add(self, record: Record, pairs: list[Json]) -> None:
        """Count one record and the pairs that it gives."""
        self.layouts[str(record.layout)] += 1
        self.records, self.kind = self.records + 1, record.layout.kind
        self.several += len(pairs) > 1
        self.ties += sum(vote.ties for vote in record.votes)
        self.unjudged += sum(not vote.is_judged for vote in record.votes) if record.votes else 1
        self.pairs += len(pairs)
        self.equal += sum(pair["chosen"] == pair["rejected"] for pair in pairs)
        self.empty += sum(not (pair["chosen"] and pair["rejected"]) for pair in pairs)
        self.no_prompt += sum(not pair["prompt"] for pair in pairs)
        self.first = self.first or next(iter(pairs), None)

    def describe(self) -> list[str]:
        """Return lines that state the layouts found and the counts of records and pairs."""
        several = f" {self.several} gave several pairs, which are protected together." if self.several else ""
        no_prompt = f"; {self.no_prompt} with an empty prompt" if self.no_prompt else ""
        return [
            *_abridge([f"Layout: {layout}" for layout, _ in self.layouts.most_common()], "layouts"),
            *([_RATED] if self.kind == RATED else []),
            f"{self.records} records; {self.ties} ties and {self.unjudged} unjudged, "
            f"which give no pair.{several}",
            f"{self.pairs} pairs; {self.equal} with equal replies; "
            f"{self.empty} with an empty reply{no_prompt}.",
        ]


@dataclass
class _UserCounts:
    """Running counts of each user's pairs, or the reason why users cannot be told."""

    column: str
    pairs: Counter[str] = field(default_factory=Counter)
    problem: str | None = None

    def add(self, record: Record, vote: Vote, pair: Json) -> None:
        """Count one pair for its user, or note the first vote that names no user."""
        if self.problem:
            return
        try:
            user = find_vote_user(record, vote, self.column)
            self.pairs[normalize_line_ends(pair | {"user": user})["user"]] += 1
        except BadRow as error:
            others = [name for name in vote.row if find_column([name], *_LIKE_USERS) and name != self.column]
            hint = f" If {others[0]!r} names the users, set data.user_column." if others else ""
            self.problem = f"Fit for privacy.unit record only: {error} ({record.place}).{hint}"

    def describe(self) -> str:
        """Return a line on the number of users, or on why the file cannot be protected by user."""
        busiest = max(self.pairs.values(), default=0)
        return self.problem or f"{len(self.pairs)} users in {self.column!r}; the busiest has {busiest} pairs."


class _SharedPrompts:
    """Finds the public prompts that are also private ones, or a turn of one."""

    def __init__(
        self, source: Source | None, column: str | None, public: dict[int, str] | None = None
    ) -> None:
        """Read the public prompts from `source`, or take them from `public`, keyed by `hash_text`."""
        self._public, self._problem = public or {}, ""
        self._found: set[int] = set()
        try:
            self._public |= {
                hash_text(prompt): prompt for prompt in (iter_prompts(source, column) if source else ())
            }
        except UnreadableFile as error:
            self._problem = f"The public prompts were not compared: {error}"

    def add(self, pair: Json) -> None:
        """Note any public prompt that equals this private pair's prompt, or one of its user turns."""
        if self._public:
            texts = [pair["prompt"], *extract_user_turns(pair["prompt"])]
            self._found |= self._public.keys() & map(hash_text, texts)

    def describe(self) -> list[str]:
        """Return a warning that lists the public prompts found in the private file, if there are any."""
        if not self._found:
            return [self._problem] if self._problem else []
        prompts = sorted((self._public[key] for key in self._found), key=str.casefold)
        return [
            f"Warning: {len(self._found)} of {len(self._public)} public prompts also occur in the private "
            "file. Public prompts are published. If their file came from private data, replace all of it. "
            "Do not drop single ones, since the list would then tell of the private data:",
            *_abridge([f"  {_shorten(prompt)}" for prompt in prompts], "prompts"),
        ]


def _shorten(text: str) -> str:
    """Return the text on one line of at most 100 characters.

    `textwrap.shorten` would leave nothing of a script that has no spaces.
    """
    line = " ".join(text[:1000].split())
    return line if len(line) <= 100 else f"{line[:97]}..."


def _abridge(lines: Iterable[str], what: str) -> list[str]:
    """Return the first few lines, followed by a count of those left out. `what` names them."""
    lines = list(lines)
    if len(lines) <= _LISTED + 1:
        return lines
    return [*lines[:_LISTED], f"  and {len(lines) - _LISTED} more {what}"]
