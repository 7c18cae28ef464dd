"""What can be submitted: ops, built-in suites and targets."""

from opverify.pipeline.core.errors import NotFound, suggest
from opverify.pipeline.ops.builtin import BUILTIN_SUITES
from opverify.pipeline.ops.cases import cases_of
from opverify.pipeline.ops.catalogue import matching_ops
from opverify.pipeline.ops.index import OPS, find_op
from opverify.pipeline.ops.listing import OpSummary, summary_of
from opverify.pipeline.ops.op import Op
from opverify.pipeline.spec.op_cases import Profile
from opverify.pipeline.spec.results import Record
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab
from opverify.workers.queue.offers import OnlineTarget, online_targets

routes = ApiRoutes("catalogue")


class OpQuery(Paging):
    op: str = "*"
    """A glob of names."""


class CatalogueCase(Record):
    name: str
    """`{"sweep": NAME}` runs it."""
    profile: Profile
    entry: str
    """The case as it would stand in a suite. It is text, since its data may have NaN."""


class BuiltinSuite(Record):
    name: str
    summary: str


@routes.operation("GET", "/ops", "list_ops", Role.VIEWER)
def ops(query: OpQuery) -> Page[OpSummary]:
    """The ops and fused patterns of the catalogue."""
    matching = matching_ops(query.op)
    return query.answer([summary_of(op.name) for op in query.cut(matching).items], len(matching))


@routes.operation("GET", "/ops/<name>", "get_op", Role.VIEWER)
def op(name: str) -> OpSummary:
    """One op, with its arguments and the attributes that its cases have."""
    return summary_of(_op(name).name)


@routes.operation("GET", "/ops/<name>/cases", "list_op_cases", Role.VIEWER)
def cases(name: str, query: Paging) -> Page[CatalogueCase]:
    """An op's cases, the most ordinary first."""
    listed = [
        CatalogueCase(name=str(case.name), profile=case.profile, entry=case.model_dump_json(exclude_defaults=True))
        for case in cases_of(_op(name))
    ]
    return query.cut(listed)


@routes.operation("GET", "/suites", "list_builtin_suites", Role.VIEWER)
def suites(query: Paging) -> Page[BuiltinSuite]:
    """The built-in suites."""
    return query.cut([BuiltinSuite(name=name, summary=summary) for name, summary in BUILTIN_SUITES.items()])


@routes.operation("GET", "/targets", "list_targets", Role.VIEWER)
def targets(query: Paging) -> Page[OnlineTarget]:
    """The targets that a ready worker serves."""
    return query.cut(online_targets(current_lab().store))


def _op(name: str) -> Op:
    if found := find_op(name):
        return found
    raise NotFound(f'The catalogue has no op "{name}". {suggest(name, OPS)}')
