"""Tells the tags that we wrote from those that a user has added or changed, names and descriptions included.

A run or an experiment carries a ledger: a tag with a digest of each value that we wrote.
"""

import json
import re
from collections.abc import Mapping

from data_pipeline import ownership
from orchestrator.tracking.backend.location import SWEEP_TAG, VIEW

NAME, NOTE, PARENT = "mlflow.runName", "mlflow.note.content", "mlflow.parentRunId"
# The UI hides tags that start so.
LEDGER, FILES, INHERITED = (f"mlflow.pinsweep.{name}" for name in ("tags", "files", "inherited"))
KEY, REPORT = "pinsweep.key", "pinsweep.report"
_BOOKKEEPING = {LEDGER, FILES, INHERITED, KEY, REPORT, SWEEP_TAG}

Wanted = Mapping[str, str | None]
"""A tag of None must be absent. Tags that are not listed are left alone."""


def changes(tags: dict[str, str], wanted: Wanted) -> dict[str, str | None]:
    """What to write or delete on the way to `wanted`, sparing the user's tags. The ledger comes last."""
    before, theirs = _ledger(tags), edited(tags)
    ours = {key: value for key, value in wanted.items() if key not in theirs or value == tags[key]}
    ledger = {key: each for key, each in before.items() if key not in ours}
    ledger |= {key: digest(value) for key, value in ours.items() if value and key not in _BOOKKEEPING}
    changed = {key: value or None for key, value in ours.items() if (value or None) != tags.get(key)}
    return changed | ({LEDGER: json.dumps(ledger)} if changed or ledger != before else {})


def edited(tags: dict[str, str]) -> dict[str, str]:
    ledger = _ledger(tags)
    return {k: value for k, value in tags.items() if k not in _BOOKKEEPING and ledger.get(k) != digest(value)}


def has_own_edits(tags: dict[str, str]) -> bool:
    """Whether any edit was made here, and not just taken over from an earlier run, which still has it."""
    return _joint_digest(edited(tags)) != tags.get(INHERITED, _joint_digest({}))


def inheritance(tags: dict[str, str]) -> dict[str, str]:
    """The user's tags, for the run that replaces this one. A changed verdict stays with its figures."""
    ledger = _ledger(tags)
    theirs = {key: value for key, value in edited(tags).items() if key not in ledger or key in (NAME, NOTE)}
    return theirs | {INHERITED: _joint_digest(theirs)} if theirs else {}


def digest(content: str | bytes) -> str:
    return ownership.digest(content.encode() if isinstance(content, str) else content)[:12]


def _joint_digest(tags: dict[str, str]) -> str:
    return digest(json.dumps(tags, sort_keys=True))


def _ledger(tags: dict[str, str]) -> dict[str, str]:
    if LEDGER in tags:
        return json.loads(tags[LEDGER])
    return {
        key: digest(value) if re.fullmatch(form, value) else ""
        for keys, form in _first_release(tags).items()
        for key, value in tags.items()
        if re.fullmatch(keys, key)
    }


def _first_release(tags: dict[str, str]) -> dict[str, str]:
    """It kept no ledger, so its values are known by their form. Whatever departs from that is the user's."""
    owner, _, rest = tags.get(KEY, "").removeprefix("search/").partition("/")
    owner, seed = re.escape(owner), re.escape(rest.partition("/")[0])
    role = r"(search|candidate \d+)" if "search" in tags else f"seed {seed}"
    number, name = r"[−+]?\d\.\d+", r"[^\s,]+"
    names = rf"{name}(, {name})*( and ({name}|\d+ others))?"
    detail = (
        rf"({name} has no finished seed|one seed cannot tell a difference from noise"
        r"|\d+ users? with held-out events are too few|every user scores the same"
        rf"|effects under {number} would be missed with (\d+ seeds?|these users))"
        r"( \((paired on the seeds that both finished|unpaired, as they share too few seeds)\))?"
    )
    verdict = f"(reference|better|worse|no verdict|no detectable difference)(; {detail})?"
    headline = (
        f"({name} has no other variant to be compared with|No verdict: {detail}"
        f"|({names} (is|are)|No variant is detectably) better than {names}"
        f"|No detectable difference between {names}(; {names} (is|are) worse)?)"
    )
    return {
        NAME: rf"{owner}( {role})?( \(superseded\))?",
        NOTE: rf"Test \S+: (–|{number}( ± {number})?)\. (Against {name}: \*\*{verdict}\*\*"
        rf"|This is the reference\. {headline}\. The report is under Artifacts)\.",
        PARENT: "[0-9a-f]{32}",
        "verdict": verdict,
        "difference": rf"{number}( \[{number}, {number}\])?",
        r"p_holm|(val|test)_(mrr|(hit|ndcg)_at_\d+)": f"<?{number}",
        "reference": name,
        "variant|search": owner,
        "seed": seed,
        r"version\..*": r"\d\S*",
        "folder": "trials/[0-9a-f]+",
        "collapsed|pruned|superseded": "true",
        r"mlflow\.source\.(name|type)": "pinsweep|LOCAL",
        f"mlflow.sharedViewState.{VIEW}": r'\{("selectedColumns":.*"runsCountToCompare":10\}\])?\}',
    }
