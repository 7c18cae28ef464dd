"""Tolerance rules that hold for every run, each with an author, a reason and a history."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from opverify.pipeline.core.documents import from_document, to_document
from opverify.pipeline.core.errors import InvalidInput, NotFound
from opverify.pipeline.spec.comparison import Comparison
from opverify.pipeline.spec.rules import StoredRule, ToleranceRule
from opverify.pipeline.store.columns import LARGEST_ID
from opverify.pipeline.store.database import Store, database_time
from opverify.pipeline.store.tables import RuleRevisionRow, RuleRow


@dataclass(frozen=True)
class Revision:
    rule_id: int
    number: int
    rule: ToleranceRule  # with this revision's reason, and an origin that names it
    retired: bool
    author: str
    created_at: datetime

    def as_json(self) -> dict[str, object]:
        signed = {"author": self.author, "created_at": self.created_at}
        rule = self.rule.model_dump(exclude_none=True, exclude={"origin"})
        return {"id": self.rule_id, "revision": self.number, "retired": self.retired, **signed, **rule}


def active_rules(store: Store) -> list[StoredRule]:
    """The newest first, so that it wins among equally specific rules."""
    latest = reversed(list_rules(store))
    return [StoredRule(number=each.rule_id, **each.rule.model_dump(exclude_unset=True)) for each in latest]


def list_rules(store: Store, *, retired_too: bool = False) -> list[Revision]:
    """The latest revision of each rule."""
    query = select(RuleRevisionRow).join(RuleRow).where(RuleRevisionRow.revision == RuleRow.revision)
    with store.reading() as session:
        rows = session.scalars(query.order_by(RuleRow.id))
        return [_revision(row) for row in rows if retired_too or not row.retired]


def revision_behind(session: Session, output: Comparison) -> RuleRevisionRow | None:
    """The stored rule that judged it, if one did."""
    named = re.match(r"rule [^(]*\(stored rule (\d{1,18}), revision (\d{1,9}), by ", output.judged_by)
    return session.get(RuleRevisionRow, (int(named[1]), int(named[2]))) if named else None


def rule_history(store: Store, rule_id: int) -> list[Revision]:
    with store.reading() as session:
        head = _find(session, rule_id, lock=False)
        query = select(RuleRevisionRow).where(RuleRevisionRow.rule_id == head.id).order_by(RuleRevisionRow.revision)
        return [_revision(row) for row in session.scalars(query)]


def add_rule(store: Store, rule: ToleranceRule, *, author: str, reason: str) -> Revision:
    with store.writing() as session:
        return insert_rule(session, rule, author=author, reason=reason)


def insert_rule(session: Session, rule: ToleranceRule, *, author: str, reason: str) -> Revision:
    head = RuleRow(revision=0)
    session.add(head)
    session.flush()
    return _append(session, head, rule, author, reason, retired=False)


def change_rule(
    store: Store,
    rule_id: int,
    change: Callable[[ToleranceRule], ToleranceRule],
    *,
    author: str,
    reason: str,
    seen: int | None = None,
) -> Revision:
    """`change` gets the rule as it stands, under a lock. With `seen`, that must still be its latest revision."""
    with store.writing() as session:
        head, rule = _current(session, rule_id)
        if seen not in (None, head.revision):
            other = session.get_one(RuleRevisionRow, (head.id, head.revision))
            since = f"{other.author} has changed this rule meanwhile ({other.reason})."
            raise InvalidInput(f"{since} Compare revision {head.revision} with yours, and save again to replace it.")
        return _append(session, head, change(rule), author, reason, retired=False)


def retire_rule(store: Store, rule_id: int, *, author: str, reason: str) -> Revision:
    with store.writing() as session:
        head, rule = _current(session, rule_id)
        return _append(session, head, rule, author, reason, retired=True)


def _find(session: Session, rule_id: int, *, lock: bool) -> RuleRow:
    head = session.get(RuleRow, rule_id, with_for_update=lock) if 0 < rule_id <= LARGEST_ID else None
    if head is None:
        raise NotFound(f"There is no rule {rule_id}. See: opverify rules --all")
    return head


def _current(session: Session, rule_id: int) -> tuple[RuleRow, ToleranceRule]:
    head = _find(session, rule_id, lock=True)
    row = session.get_one(RuleRevisionRow, (head.id, head.revision))
    if row.retired:
        raise InvalidInput(f"Rule {rule_id} was retired by {row.author} ({row.reason}). Add a new rule instead.")
    return head, from_document(ToleranceRule, row.document)


def _append(
    session: Session, head: RuleRow, rule: ToleranceRule, author: str, reason: str, *, retired: bool
) -> Revision:
    if not author.strip() or not reason.strip():
        raise InvalidInput("A stored rule needs an author and a reason, for those who meet it later.")
    head.revision += 1
    row = RuleRevisionRow(
        rule_id=head.id,
        revision=head.revision,
        retired=retired,
        author=author.strip(),
        reason=reason.strip(),
        created_at=database_time(session),
        document=to_document(rule),
    )
    session.add(row)
    return _revision(row)


def _revision(row: RuleRevisionRow) -> Revision:
    source = {"reason": row.reason, "origin": f"stored rule {row.rule_id}, revision {row.revision}, by {row.author}"}
    rule = from_document(ToleranceRule, row.document).model_copy(update=source)
    return Revision(row.rule_id, row.revision, rule, row.retired, row.author, row.created_at)
