"""Accounts: the caller's own, and for an admin all of them."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record
from opverify.pipeline.store import users
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.users import (
    LONGEST_PASSWORD,
    SHORTEST_PASSWORD,
    add_user,
    change_user,
    list_users,
    remove_user,
    user_name,
)
from opverify.web.api.frame import api_routes, operation
from opverify.web.api.paging import Page, Paging
from opverify.web.context import Caller, current_caller, current_lab
from opverify.web.passwords import change_own_password, limits_guesses

routes = api_routes("users")

UserRole = Literal["viewer", "member", "admin"]
# The store checks the length, since pydantic's message would repeat the password.
Password = Annotated[str, Field(json_schema_extra={"minLength": SHORTEST_PASSWORD, "maxLength": LONGEST_PASSWORD})]


class User(Record):
    name: str
    role: Role
    created_at: datetime

    @classmethod
    def of(cls, user: users.User) -> Self:
        return cls(name=user.name, role=user.role, created_at=user.created_at)


class NewUser(Spec):
    name: str
    """Letters, digits and . _ @ + -, in any letter case."""
    role: UserRole = "member"
    password: Password

    def add(self) -> User:
        return User.of(add_user(current_lab().store, self.name, Role(self.role), self.password))


class UserChange(Spec):
    role: UserRole | None = None
    password: Password | None = None

    def apply_to(self, name: str) -> User:
        role = Role(self.role) if self.role else None
        return User.of(change_user(current_lab().store, someone_else(name), role=role, password=self.password))


class PasswordChange(Spec):
    current: str
    new: Password


def someone_else(name: str) -> str:
    """So that no admin locks themselves out, and a borrowed session cannot take its account over."""
    if current_caller().has_account and user_name(name) == current_caller().name:
        raise InvalidInput("This is your own account. Only another admin can change or remove it.")
    return name


@routes.get("/me")
@operation("get_caller", Role.VIEWER)
def me() -> Caller:
    """Whose token this is, and its role."""
    return current_caller()


@routes.post("/me/password")
@limits_guesses
@operation("change_own_password", Role.VIEWER)
def own_password(body: PasswordChange) -> None:
    """Change one's own password. Other sessions end; tokens stay."""
    change_own_password(body.current, body.new)


@routes.get("/users")
@operation("list_users", Role.ADMIN)
def index(query: Paging) -> Page[User]:
    """The accounts, by name."""
    return query.cut([User.of(user) for user in list_users(current_lab().store)])


@routes.post("/users")
@operation("add_user", Role.ADMIN, status=201)
def add(body: NewUser) -> User:
    """Add an account."""
    return body.add()


@routes.patch("/users/<name>")
@operation("change_user", Role.ADMIN)
def change(name: str, body: UserChange) -> User:
    """Give another user a new role or password. Their sessions end."""
    return body.apply_to(name)


@routes.delete("/users/<name>")
@operation("remove_user", Role.ADMIN)
def remove(name: str) -> None:
    """Remove another user, with their sessions and tokens."""
    remove_user(current_lab().store, someone_else(name))
