"""One model or engine at two points in time."""

from typing import NamedTuple

from trtdoctor._records.result import Subject


class Revision(NamedTuple):
    """A model or an engine as the baseline recorded it, and as this run found it."""

    before: Subject
    after: Subject
