"""Which cases are held out of the search."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from ..errors import InputError, some
from ..io.tables import ID_HEADERS, read_table, rows_by_id

_GROUP_HEADERS = ("scroll", "group", "group_id")


def read_groups(path: Path, column: str | None, ids: Sequence[str]) -> dict[str, str]:
    """Each case's group, from a table such as Kaggle's train.csv. Rows of other cases are passed over."""
    aliases = {"id": ID_HEADERS} | ({} if column else {"scroll_id": _GROUP_HEADERS})
    column = column or "scroll_id"
    rows = rows_by_id(read_table(path, ["id", column], aliases=aliases), "id")
    # Spreadsheets take the leading zeros off ids.
    unpadded = {case.lstrip("0"): case for case in ids}
    if len(unpadded) == len(ids):
        rows = {unpadded[name]: row for name, row in rows.items() if name.isdigit() and name in unpadded} | rows
    if missing := [case for case in ids if case not in rows]:
        raise InputError(f"{path}: no row for case {some(missing)}; every case needs a group")
    spellings: dict[str, str] = {}
    groups = {}
    for case in ids:
        typed = rows[case][column].strip()
        groups[case] = spellings.setdefault(_plain_group(typed), typed)
    return groups


def _plain_group(typed: str) -> str:
    """The same for every spelling of one scroll, since two would put it on both sides of the split."""
    text = "".join(unicodedata.normalize("NFKC", typed).casefold().split())
    try:
        return str(Decimal(text.replace(",", ".")).normalize())  # a spreadsheet or pandas may write 26002 as 26002.0
    except ArithmeticError:
        return "".join(filter(str.isprintable, text))


def hold_out(groups: Mapping[str, str], share: float, seed: int) -> set[str]:
    """Whole groups that come near to `share` of the cases, leaving at least one group on each side."""
    members = defaultdict(list)
    for case, group in sorted(groups.items()):
        members[group].append(case)
    if not share or len(members) < 2:
        return set()
    ordered = list(members.values())
    wanted = share * len(groups)
    held: set[str] = set()
    for index in np.random.default_rng(seed).permutation(len(ordered)):
        size = len(held) + len(ordered[index])
        if size < len(groups) and abs(size - wanted) <= abs(len(held) - wanted):
            held.update(ordered[index])
    smallest = min(ordered, key=len)
    return held or set(smallest)
