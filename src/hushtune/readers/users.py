"""Reading the id of the user whom a row belongs to. A record's key is read in the same way."""

import re
import unicodedata

from hushtune.base.files import Json
from hushtune.readers.cells import Cell, Header, get_value, require_column
from hushtune.readers.dialogue import require_text
from hushtune.readers.faults import BadRow
from hushtune.readers.streams import BAD_BYTES, UNDECODABLE

_SETTINGS = "data.user_column or data.record_column"


def parse_user_id(row: Json, column: str) -> str:
    """Return a row's user id or record key as normalized text. Raise `BadRow` if it has none.

    7, 7.0 and "7" are one user, as are an accent's two spellings. Two would each be protected alone.
    """
    user = get_value(row, column)
    if isinstance(user, Cell):
        if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", user.strip()):
            raise BadRow(
                f"a spreadsheet has rounded a user id or record key in {column!r}. Export that column as text"
            )
        user = re.sub(r"^(-?\d+)[.,]0$", r"\1", user.strip())
    if isinstance(user, float) and user.is_integer():
        user = int(user)
    if isinstance(user, bool) or not isinstance(user, str | int) or not str(user).strip():
        raise BadRow(
            f"a row has no user id or record key, as text or a whole number, in {column!r} ({_SETTINGS})"
        )
    if BAD_BYTES in str(user):
        raise BadRow(UNDECODABLE)
    return unicodedata.normalize("NFC", require_text(str(user), column).strip())


def require_user_column(header: Header, column: str | None) -> None:
    """Raise `BadRow` if a column of user ids is named and the header lacks it."""
    if column:
        require_column(header, [column], _SETTINGS)
