"""A short way to ask a source for columns."""

from scoresweep.options import read_options
from scoresweep.sources import open_table
from scoresweep.sources.table import Column

ROLES = {
    "label": "text",
    "score": "number",
    "by": "text",
    "bin": "ordered",
    "count": "number",
    "weight": "number",
}


def ask(**columns):
    return {role: Column(name, ROLES[role], role) for role, name in columns.items()}


def collect(table):
    with table.reading():
        return table.rows.lazy().collect()


def read(data, **keywords):
    """Keywords that name a role become the columns; the rest are options."""
    request = ask(**{role: keywords.pop(role) for role in list(keywords) if role in ROLES})
    return collect(open_table(data, request, read_options(keywords)))


def values(data, **keywords):
    return read(data, **keywords).to_series().to_list()
