"""Numbers and dates, which a spreadsheet respells in its owner's manner. What could mean two things is refused."""

import contextlib
import datetime
import re

from ..scoring import ScoringError

_DATE_FORMS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
)


def with_decimal_point(cell: str) -> str:
    """For a table that is not separated by commas, as where the comma is the decimal mark."""
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        raise ScoringError(
            f"{cell} could be {cell.replace(',', '')} or {cell.replace(',', '.')}; write the one that it is"
        )
    if re.fullmatch(r"-?(?:\d+|\d{1,3}(?:[. \u00a0\u202f]\d{3})+),\d+", cell):
        return re.sub(r"[^\d,-]", "", cell).replace(",", ".")
    return cell


def dates(text: str) -> set[datetime.date]:
    """Each day that the whole text could mean."""
    text = re.sub(r",|(?<=\d)(?:st|nd|rd|th)\b|\.$", "", text.strip())
    found = set()
    for form in _DATE_FORMS if re.fullmatch(r"(?=.*\d{4})[\w ./-]{8,20}", text) and not text.isdigit() else ():
        with contextlib.suppress(ValueError):
            found.add(datetime.datetime.strptime(text, form).date())
    return found
