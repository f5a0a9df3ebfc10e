"""From a regular expression in Python's syntax to a table of states.

Python parses the expression and says which symbols each of its atoms takes, so it means just what it means
to `re`. automata-lib builds the automaton. `re` has no public parser, so its private modules are used.
"""

import re
from collections.abc import Iterable
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

import numpy as np
from automata.fa.nfa import NFA
from numpy.typing import NDArray

from ..charset import describe

MAX_STATES = 2_000
"""The limit on an expression's atoms once its repeats are written out, and on its automaton's states."""
_MAX_CHARACTERS = 20_000
_ATOMS = ("LITERAL", "NOT_LITERAL", "IN", "ANY")
_UNSUPPORTED = {
    "ASSERT": "a lookahead or lookbehind",
    "ASSERT_NOT": "a lookahead or lookbehind",
    "GROUPREF": "a backreference",
    "GROUPREF_EXISTS": "a condition",
    "AT": r"\b, \B, or a ^ or $ in the middle",
}
# In what automata-lib is given, each different atom is one private-use character.
_FIRST_STAND_IN = 0xE000
_TOO_LARGE = (
    f"its automaton would have over {MAX_STATES:,} states; "
    "use + or * for long repeats, and a lexicon for a long list of words"
)


class Automaton(NamedTuple):
    """State 0 is the start. The last state is dead: it takes every text that can no longer match."""

    moves: NDArray[np.intp]  # (states, symbols)
    final: NDArray[np.bool_]  # (states,)
    shortest: int  # the length of the shortest match


def automaton(regex: re.Pattern[str], symbols: str) -> Automaton:
    """The automaton of the texts in `symbols` that match as a whole. Raises ValueError with the cause."""
    if len(regex.pattern) > _MAX_CHARACTERS:
        raise ValueError(_TOO_LARGE)
    atoms = _Atoms(symbols)
    expression, _ = atoms.rewrite(_parser.parse(regex.pattern, regex.flags), regex.flags, True, True)
    nfa = NFA.from_regex(expression, input_symbols=set(atoms.stand_ins.values()))
    # Symbols that the same atoms take are one kind, with one column between them.
    kinds: dict[tuple[str, ...], int] = {}
    kind_of = [
        kinds.setdefault(
            tuple(name for taken, name in atoms.stand_ins.items() if symbol in taken), len(kinds)
        )
        for symbol in symbols
    ]
    moves, final = _determinised(nfa, list(kinds))
    if not final.any():
        needed = describe(atoms.missing[0]) if atoms.missing else "a symbol"
        raise ValueError(f"it needs {needed}, which is outside the model's charset or the allowlist")
    shortest, reached = 0, np.zeros(1, np.intp)
    while not final[reached].any():
        shortest, reached = shortest + 1, np.unique(moves[reached])
    return Automaton(moves[:, kind_of], final, shortest)


class _Atoms:
    """Rewrites Python's parse tree in automata-lib's syntax."""

    def __init__(self, symbols: str) -> None:
        self.symbols = symbols
        self.stand_ins: dict[frozenset[str], str] = {}
        self.missing: list[str] = []

    def rewrite(self, items: Any, flags: int, at_start: bool, at_end: bool) -> tuple[str, int]:
        """The expression, and how many atoms it has once its repeats are written out."""
        parts, total = [], 0
        for place, (operator, argument) in enumerate(items):
            first, last = at_start and place == 0, at_end and place == len(items) - 1
            part, size = self._rewrite_one(operator, argument, flags, first, last)
            parts.append(part)
            if (total := total + size) > MAX_STATES:
                raise ValueError(_TOO_LARGE)
        return f"({''.join(parts)})", max(total, 1)

    def _rewrite_one(
        self, operator: Any, argument: Any, flags: int, first: bool, last: bool
    ) -> tuple[str, int]:
        name = str(operator)
        if name in _ATOMS:
            return self._stand_in(operator, argument, flags), 1
        if name == "SUBPATTERN":
            _, added, removed, items = argument
            return self.rewrite(items, _compiler._combine_flags(flags, added, removed), first, last)
        if name == "BRANCH":
            parts, sizes = zip(
                *(self.rewrite(items, flags, first, last) for items in argument[1]), strict=True
            )
            return f"({'|'.join(parts)})", sum(sizes)
        if name in ("MAX_REPEAT", "MIN_REPEAT"):
            fewest, most, items = argument
            part, size = self.rewrite(items, flags, False, False)
            if most == _parser.MAXREPEAT:
                return f"({part}{{{fewest},}})", size * max(fewest, 1)
            return (f"({part}{{{fewest},{most}}})", size * most) if most else ("", 0)
        if name == "AT" and (first if "BEGINNING" in str(argument) else last and "END" in str(argument)):
            return "", 0
        found = _UNSUPPORTED.get(name, "an atomic group, a possessive repeat or an empty lookahead")
        raise ValueError(f"it has {found}, which a pattern cannot have")

    def _stand_in(self, operator: Any, argument: Any, flags: int) -> str:
        alone = _parser.SubPattern(_parser.State(), [(operator, argument)])
        taken = frozenset(_compiler.compile(alone, flags).findall(self.symbols))
        if not taken and str(operator) == "LITERAL":
            self.missing.append(chr(argument))
        return self.stand_ins.setdefault(taken, chr(_FIRST_STAND_IN + len(self.stand_ins)))


def _determinised(nfa: NFA, kinds: list[tuple[str, ...]]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The subset construction. The library's own has no limit, and `.*a.{30}` has 2³¹ states."""

    def closure(states: Iterable[int]) -> frozenset[int]:
        found = set(states)
        waiting = list(found)
        while waiting:
            fresh = nfa.transitions[waiting.pop()].get("", frozenset()) - found
            found |= fresh
            waiting += fresh
        return frozenset(found)

    subsets, rows, work = [closure([nfa.initial_state])], [], 0
    numbers = {subsets[0]: 0, frozenset(): -1}
    for subset in subsets:
        targets: dict[str, list[int]] = {}
        for state in subset:
            for atom, ends in nfa.transitions[state].items():
                targets.setdefault(atom, []).extend(ends)
        row = []
        for kind in kinds:
            reached = closure(end for atom in kind for end in targets.get(atom, ()))
            if reached not in numbers:
                numbers[reached] = len(subsets)
                subsets.append(reached)
            row.append(numbers[reached])
            work += len(reached)
        rows.append(row)
        if len(subsets) > MAX_STATES or work > MAX_STATES**2 // 4:
            raise ValueError(_TOO_LARGE)
    moves = np.array([*rows, [-1] * len(kinds)], np.intp) % (len(rows) + 1)
    return moves, np.array([not nfa.final_states.isdisjoint(subset) for subset in (*subsets, ())])
