"""Accounts: the caller's own, and for an admin all of them."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field

from opverify.pipeline.core.errors import InvalidInput, about
from opverify.pipeline.spec.base import Spec
from opverify.pipeline.spec.results import Record
from opverify.pipeline.store import users
from opverify.pipeline.store.quotas import stored_bytes, waiting_results
from opverify.pipeline.store.roles import Role
from opverify.web.api.frame import ApiRoutes
from opverify.web.api.paging import Page, Paging
from opverify.web.context import Caller, current_caller, current_lab
from opverify.web.passwords import change_own_password, limits_guesses
from opverify.web.provider import has_provider

routes = ApiRoutes("users")

UserRole = Literal["viewer", "member", "admin"]
# The store checks the length, since pydantic's message would repeat the password.
Password = Annotated[
    str, Field(json_schema_extra={"minLength": users.SHORTEST_PASSWORD, "maxLength": users.LONGEST_PASSWORD})
]


class User(Record):
    name: str
    role: Role
    created_at: datetime
    has_password: bool
    stored_bytes: int
    """Of the uploads that they were the first to send."""
    waiting_results: int

    @classmethod
    def of(cls, user: users.User) -> Self:
        with current_lab().store.reading() as session:
            return cls(
                name=user.name,
                role=user.role,
                created_at=user.created_at,
                has_password=user.has_password,
                stored_bytes=stored_bytes(session, user.name),
                waiting_results=waiting_results(session, user.name),
            )


class NewUser(Spec):
    name: str
    """Letters, digits and . _ @ + -, in any letter case."""
    role: UserRole = "member"
    password: Password | None = None
    """Without one, they sign in through the lab's OpenID Connect provider."""


class UserChange(Spec):
    role: UserRole | None = None
    password: Password | None = None
    seen_role: UserRole | None = None
    """The role that you take them to have. Then `role` undoes no change that another admin has made since."""


class PasswordChange(Spec):
    current: str
    new: Password


def _someone_else(name: str) -> str:
    """So that no admin locks themselves out, and a borrowed session cannot take its account over."""
    if current_caller().has_account and users.user_name(name) == current_caller().name:
        raise InvalidInput("This is your own account. Only another admin can change or remove it.")
    return name


@routes.operation("GET", "/me", "get_caller", Role.VIEWER)
def me() -> Caller:
    """Whose token this is, and its role."""
    return current_caller()


@routes.operation("POST", "/me/password", "change_own_password", Role.VIEWER, guard=limits_guesses)
def own_password(body: PasswordChange) -> None:
    """Change one's own password. Other sessions end; tokens stay."""
    change_own_password(body.current, body.new)


@routes.operation("GET", "/users", "list_users", Role.ADMIN)
def index(query: Paging) -> Page[User]:
    """The accounts, by name."""
    page = query.cut(users.list_users(current_lab().store))
    return query.answer([User.of(user) for user in page.items], page.total)


@routes.operation("POST", "/users", "add_user", Role.ADMIN, status=201)
def add(body: NewUser) -> User:
    """Add an account."""
    with about("password"):
        if body.password is None and not has_provider():
            raise InvalidInput("This lab has no single sign-on, so an account needs a password.")
    return User.of(users.add_user(current_lab().store, body.name, Role(body.role), body.password))


@routes.operation("PATCH", "/users/<name>", "change_user", Role.ADMIN)
def change(name: str, body: UserChange) -> User:
    """Give another user a new role or password. Their sessions end."""
    role, seen = (Role(each) if each else None for each in (body.role, body.seen_role))
    store = current_lab().store
    return User.of(users.change_user(store, _someone_else(name), role=role, password=body.password, seen=seen))


@routes.operation("DELETE", "/users/<name>", "remove_user", Role.ADMIN)
def remove(name: str) -> None:
    """Remove another user, with their sessions and tokens."""
    users.remove_user(current_lab().store, _someone_else(name))
