"""What people say about regressions: acknowledged, a known issue, or accepted."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from urllib.parse import urlsplit

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.core.errors import InvalidInput, about
from opverify.pipeline.history.causes import RegressionFilter, regression_numbers
from opverify.pipeline.history.changes import Regression
from opverify.pipeline.history.covering import can_be_covered, shortfall
from opverify.pipeline.history.peers import chunks, results_by_id
from opverify.pipeline.history.regressions import find_regression, read_regressions
from opverify.pipeline.history.tracked import lock_history
from opverify.pipeline.spec.rules import ToleranceRule
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.history_tables import RegressionRow, SightingRow, TriageRow
from opverify.pipeline.store.kinds import LIVE, ChangeKind, RegressionState, TriageAction
from opverify.pipeline.store.rules import insert_rule


def chosen_regressions(
    store: Store, numbers: Sequence[int], *, with_groups: bool = False, untriaged: bool = False
) -> list[Regression]:
    chosen = chosen_numbers(store, numbers, with_groups=with_groups, untriaged=untriaged)
    with store.reading() as session:
        return [each for some in chunks(chosen) for each in read_regressions(session, RegressionRow.id.in_(some))]


def chosen_numbers(
    store: Store, numbers: Sequence[int], *, with_groups: bool = False, untriaged: bool = False
) -> list[int]:
    """These, which must be of live regressions, and perhaps the others in their groups."""
    chosen = set[int]()
    with store.reading() as session:
        for number in numbers:
            if number not in chosen:
                state = find_regression(session, number).state
                _refuse_if_closed(number, state)
                group = RegressionFilter(state=state, group=number, triage="none" if untriaged else None)
                chosen.update([number], regression_numbers(session, group) if with_groups else ())
    return sorted(chosen)


def acknowledge(store: Store, regressions: Sequence[Regression], *, author: str, reason: str = "") -> None:
    _require("an author", author)
    with _while_live(store, regressions) as session:
        for each in regressions:
            _sign(session, each, TriageAction.ACKNOWLEDGED, author, reason)


def mark_known(store: Store, regressions: Sequence[Regression], link: str, *, author: str, reason: str = "") -> None:
    _require("an author", author)
    link = web_address(link)
    with _while_live(store, regressions) as session:
        for each in regressions:
            _sign(session, each, TriageAction.KNOWN, author, reason, link=link)


def accept(
    store: Store, regressions: Sequence[Regression], rule: ToleranceRule | None, *, author: str, reason: str
) -> Mapping[int, int]:
    """Close them. The rule is stored for each one's case and target; returns those rules' numbers by regression."""
    _require("an author", author)
    with about("reason"):
        _require("a reason", reason)
    rule_ids = {}
    with _while_live(store, regressions) as session:
        for each in regressions:
            if rule:
                scoped = _scoped_to(session, each, rule)
                rule_ids[each.id] = insert_rule(session, scoped, author=author, reason=reason).rule_id
            row = session.get_one(RegressionRow, each.id)
            row.state, row.closed_at = RegressionState.ACCEPTED, database_time(session)
            _sign(session, each, TriageAction.ACCEPTED, author, reason, rule_id=rule_ids.get(each.id))
    return rule_ids


@contextmanager
def _while_live(store: Store, regressions: Sequence[Regression]) -> Iterator[Session]:
    """Since they were chosen, a run may have fixed them or someone else accepted them."""
    with store.writing() as session:
        lock_history(session)
        for ids in chunks([each.id for each in regressions]):
            query = select(RegressionRow.id, RegressionRow.state).where(RegressionRow.id.in_(ids))
            states = dict(session.execute(query).all())
            for number in ids:
                _refuse_if_closed(number, states.get(number))
        yield session


def _refuse_if_closed(number: int, state: RegressionState | None) -> None:
    if state not in LIVE:
        raise InvalidInput(f"Regression {number} is closed: it was {state or 'only noise'}.")


def _sign(
    session: Session, regression: Regression, action: TriageAction, author: str, reason: str, **more: object
) -> None:
    signed = {"author": author.strip(), "reason": reason.strip(), "created_at": database_time(session)}
    session.add(TriageRow(regression_id=regression.id, action=action, **signed, **more))


def _require(what: str, text: str) -> None:
    if not text.strip():
        raise InvalidInput(f"Triage needs {what}, for those who meet the regression later.")


@about("link")
def web_address(link: str) -> str:
    if not _is_web_address(link := link.strip()):
        raise InvalidInput(f'The link "{link}" is not a web address. Begin it with https:// or http://.')
    return link


def _is_web_address(link: str) -> bool:
    try:
        parts = urlsplit(link)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.netloc) and link.isprintable()


def _scoped_to(session: Session, regression: Regression, rule: ToleranceRule) -> ToleranceRule:
    bad = regression.after
    sighted = select(SightingRow.result_id).filter_by(regression_id=regression.id).order_by(SightingRow.run_id.desc())
    (latest,) = results_by_id(session, [session.scalar(sighted.limit(1)) or bad.result_id]).values()
    if not can_be_covered(latest) or regression.kind is ChangeKind.SLOWED:
        what = regression.detail if latest.verdict is bad.verdict else f"now {latest.verdict}: {latest.message}"
        raise InvalidInput(
            f"No tolerance covers regression {regression.id} ({what}). "
            "Accept it without limits, or mark it as a known issue."
        )
    if lacking := shortfall(rule, latest):
        raise InvalidInput(f"That rule does not cover regression {regression.id}, so nothing was accepted. {lacking}")
    return rule.model_copy(update={"case": bad.case_name, "target": bad.canonical_target})
