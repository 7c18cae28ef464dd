"""Ops and models by targets."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from opverify.pipeline.history.matrix import MatrixColumn, MatrixFilter, MatrixRow, matrix_of
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes
from opverify.web.api.paging import Page, Paging
from opverify.web.context import current_lab

routes = ApiRoutes("matrix")


class MatrixQuery(Paging, MatrixFilter):
    per_page: Annotated[int, Field(ge=1, le=500)] = 500


@dataclass(frozen=True)
class Matrix:
    columns: list[MatrixColumn]
    rows: Page[MatrixRow]


@routes.operation("GET", "/matrix", "get_matrix", Role.VIEWER)
def show(query: MatrixQuery) -> Matrix:
    """Ops and models by targets, for one run or as things stand.

    A cell's cases are at /runs/{run_id}/results?subject=...&target=..., for each of its `run_ids`.
    """
    matrix = matrix_of(current_lab().store, query)
    return Matrix(matrix.columns, query.cut(matrix.rows))
