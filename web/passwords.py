"""Checking a password, only so many times."""

from flask import Flask, Response, g, request
from flask_limiter import Limiter

from opverify.pipeline.core.errors import InvalidInput, about
from opverify.pipeline.store.users import User, change_user, user_name, user_with_password
from opverify.web.access import View
from opverify.web.context import current_caller, current_lab
from opverify.web.sessions import begin_session

_BROKER_SECONDS = 2


def _address() -> str:
    return request.remote_addr or ""


def _account() -> str:
    name = user_name(request.form.get("name", "")) if request.endpoint == "access.sign_in" else g.user
    return f"user {name[:64]}"  # never empty, for which the limiter would log an error


limiter = Limiter(_address, strategy="moving-window", headers_enabled=True, in_memory_fallback_enabled=True)

# The last is wide, so that a stranger at one address cannot lock a user out.
_LIMITS = (
    ("5 per 5 minutes", "attempt", lambda: f"{_address()} {_account()}"),
    ("30 per 5 minutes", "address", _address),
    ("100 per hour", "account", _account),
)


def install(app: Flask, broker_url: str | None) -> None:
    """Guesses are counted in the broker, for all of the lab's processes together, and in each while that is away."""
    waits = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), _BROKER_SECONDS)
    app.config.update(RATELIMIT_STORAGE_URI=broker_url or "memory://", RATELIMIT_STORAGE_OPTIONS=waits)
    limiter.init_app(app)


def limits_guesses(view: View) -> View:
    """For a view that calls `checked_user`. Only wrong passwords count."""
    for limit, scope, key in _LIMITS:
        message = f"Too many wrong passwords: the limit is {limit}. Wait, and try again."
        view = limiter.shared_limit(limit, scope, key_func=key, deduct_when=_was_wrong, error_message=message)(view)  # type: ignore[assignment]
    return view


def checked_user(name: str, password: str) -> User | None:
    user = user_with_password(current_lab().store, name, password)
    g.was_wrong_password = user is None
    return user


def change_own_password(current: str, new: str) -> None:
    """The caller's other sessions end."""
    caller = current_caller()
    if not caller.has_account:
        raise InvalidInput(f'"{caller.name}" is no account, so it has no password.')
    with about("current"):
        if checked_user(caller.name, current) is None:
            raise InvalidInput("The current password is wrong.")
    with about("new"):
        changed = change_user(current_lab().store, caller.name, password=new)
    if not caller.by_token:
        begin_session(changed)


def _was_wrong(_: Response) -> bool:
    return bool(g.get("was_wrong_password"))
