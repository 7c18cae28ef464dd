"""Schema 0001 told known regressions, stored rules, causes and the way an output was judged only in words."""

import json
import re
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

Document = dict[str, Any]

_FINDINGS = ("crash", "timeout", "mismatch", "imprecise")
_EXCUSES = (
    *("It was not diagnosed", "It could not be diagnosed", "It cannot be diagnosed", "Diagnosis ran out of time"),
    "The run was cancelled before this was diagnosed",
)


def replace_sentences(connection: sa.Connection) -> None:
    triage = connection.execute(sa.text("SELECT regression_id, author, reason, link FROM triage WHERE link <> ''"))
    # Only triage's own words count, so a suite's issue that merely looks like one stays the suite's.
    regressions = {(f"regression {n}, by {by}: {reason or link}", link): n for n, by, reason, link in triage}

    def marked(issue: Document) -> Document:
        number = regressions.get((issue["reason"], issue.get("link")))
        return issue | {"regression": number} if number else issue

    def mend_result(result: Document) -> None:
        result |= _cause_of(result) if result["verdict"] in _FINDINGS else {}
        result["undiagnosed"] = [note for note in result.get("notes", ()) if note.startswith(_EXCUSES)]
        if issue := result.get("known_issue"):
            result["known_issue"] = marked(issue)
        for output in result.get("outputs", ()):
            output["quantised"] = output["judged_by"].startswith("int8")
            if output["judged_by"].startswith("rule "):
                output["rule"] = output["judged_by"].partition(" (")[0]

    def mend_job(job: Document) -> None:
        issues = list(map(marked, job.get("known_issues", ())))
        job["known_issues"] = [each for each in issues if "regression" not in each]
        job["known_regressions"] = [each for each in issues if "regression" in each]
        for rule in job.get("tolerances", ()):
            if stored := re.match(r"stored rule (\d+)", rule.get("origin", "")):
                rule["number"] = int(stored[1])

    known = '"reason":"regression '
    judged = ('"judged_by":"rule ', '"judged_by":"int8', *(f'"verdict":"{each}"' for each in _FINDINGS))
    _rewrite(connection, "results", "document", (known, *judged, *_EXCUSES), mend_result)
    _rewrite(connection, "batches", "jobs", (known, '"origin":"stored rule '), mend_job)


def _cause_of(finding: Document) -> Document:
    verdict = finding["verdict"]
    if wrong := next((each for each in finding.get("outputs", ()) if each["verdict"] == verdict), None):
        if not (metrics := wrong.get("metrics")):
            return {"cause": "wrong_shape"}
        if metrics["wrong_special"] and not metrics["wrong_finite"]:
            return {"cause": "wrong_special"}
        values = "wrong_integers" if "int" in wrong["dtype"] else "wrong_values"
        return {"cause": "lost_precision" if verdict == "imprecise" else values}
    signal = re.search(r"\bSIG[A-Z]+\b", finding["message"])
    cause = {"timeout": "timed_out", "mismatch": "bad_outputs"}.get(verdict, "failed")
    return {"cause": cause, "signal": signal and signal[0]}


def _rewrite(
    connection: sa.Connection, name: str, column: str, signs: tuple[str, ...], mend: Callable[[Document], None]
) -> None:
    """In the rows that hold any of the signs. The column has one document a line."""
    key, text = sa.column("id", sa.BigInteger), sa.column(column, sa.Text)
    table = sa.table(name, key, text)
    for row_id in connection.scalars(sa.select(key).where(sa.or_(*map(text.contains, signs)))).all():
        lines = connection.scalars(sa.select(text).where(key == row_id)).one().splitlines()
        for document in (documents := list(map(json.loads, lines))):
            mend(document)
        mended = "\n".join(json.dumps(each, separators=(",", ":")) for each in documents)
        connection.execute(table.update().where(key == row_id).values({column: mended}))
