"""Speaking of a multi-task model's groups in the user's own word for them."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from steadyrank.estimators.display.summary import Listing
from steadyrank.estimators.display.text import format_count

# Of the intervals in summaries, reports and the command line's tables.
LEVEL = 0.95
_IRREGULAR = {"person": "people", "child": "children", "woman": "women", "man": "men"}
_IDENTIFIER = re.compile(r"(?i:[\W_]+(id|no|nr|code|key|name|number)$|^id[\W_]+)|(?<=[a-z])I[Dd]$")


class Noun(NamedTuple):
    """Letters, digits and spaces only, so it is safe in any markup."""

    one: str
    many: str

    @property
    def title(self) -> str:
        return self.many[0].upper() + self.many[1:]

    def format_count(self, count: int) -> str:
        return format_count(count, *self)


def get_noun(model: Any, group: int | None = None) -> Noun:
    """Return the noun for the tasks, or the labels of the further group with this number."""
    names, roles = model.features_.names, model._roles
    # A nested group is called after its innermost column: batch:cask holds casks.
    position = roles.task if group is None else roles.groups[group][-1]
    if names is None or position is None or not isinstance(names[position], str):
        return derive_noun("task" if group is None else "group")
    return derive_noun(names[position])


def derive_noun(column: str) -> Noun:
    """`store`, `Store` and `store_id` all hold stores, and `g` holds g groups."""
    word = re.sub(r"[\s_.-]+", " ", _IDENTIFIER.sub("", column)).strip()
    word = word.lower() if word.istitle() or (word.isupper() and len(word) > 3) else word
    if not re.fullmatch(r"[\w ]{1,24}", word):
        return Noun("group", "groups")
    if word in _IRREGULAR:
        return Noun(word, _IRREGULAR[word])
    if not re.search(r"[a-z]{3}$", word) or re.search(r"[^su]s$", word):
        return Noun(f"{word} group", f"{word} groups")
    if re.search(r"[^aeiou]y$", word):
        return Noun(word, f"{word[:-1]}ies")
    return Noun(word, word + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s"))


@dataclass(frozen=True, kw_only=True)
class GroupListing(Listing):
    """A table whose keys refer to tasks, and whose header uses the `noun`."""

    noun: Noun

    def _format_header(self) -> list[str]:
        words = {"task": self.noun.one, "between sd": f"{self.noun.one} sd"}
        return [words.get(name, name) for name in super()._format_header()]
