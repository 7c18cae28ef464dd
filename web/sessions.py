"""A browser's session: an account's, or that of the link which the server prints."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import flask_login
from filelock import FileLock
from flask import Flask, current_app, request, session
from flask.sessions import SecureCookieSessionInterface

from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.users import OPERATOR, User, end_sessions, has_had_an_admin, user_of_session
from opverify.web.context import Caller, current_lab


@dataclass
class _Login(flask_login.UserMixin):  # type: ignore[misc]
    id: str
    caller: Caller


class _Cookies(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        return request.is_secure


def install(app: Flask, home: Path, sign_in_key: str) -> None:
    secret = _secret(home)
    app.session_interface = _Cookies()
    app.config.update(
        SECRET_KEY=secret,
        SIGN_IN_KEY=sign_in_key,
        LINK_SESSION_KEY=secrets.token_hex(32),
        PERMANENT_SESSION_LIFETIME=timedelta(days=14),
        SESSION_REFRESH_EACH_REQUEST=False,  # or a page that is still polling would sign its user back in
        SESSION_PROTECTION=None,  # it goes by the address, and laptops move between networks
        # Cookies ignore ports, so two labs on one host would otherwise sign each other's users out.
        SESSION_COOKIE_NAME=f"opverify_{_digest(secret)[:8]}",
        SESSION_COOKIE_SAMESITE="Lax",
    )
    flask_login.LoginManager(app, add_context_processor=False).user_loader(_load)


def signed_in() -> Caller | None:
    return getattr(flask_login.current_user, "caller", None)


def begin_session(user: User) -> None:
    _begin(_login_of(user))


def begin_session_by_link(key: str) -> bool:
    login = _login_by_link() if _is_same(key, current_app.config["SIGN_IN_KEY"]) else None
    if login:
        _begin(login)
    return login is not None


def end_session() -> None:
    """In every browser, since a copy of this one's cookie cannot be told from the others."""
    if (caller := signed_in()) and caller.has_account:
        end_sessions(current_lab().store, caller.name)
    elif caller:
        current_app.config["LINK_SESSION_KEY"] = secrets.token_hex(32)
    flask_login.logout_user()
    session.clear()


def _begin(login: _Login) -> None:
    session.clear()
    flask_login.login_user(login)
    session.permanent = True


def _load(key: str) -> _Login | None:
    if user := user_of_session(current_lab().store, key):
        return _login_of(user)
    return _login_by_link() if _is_same(key, current_app.config["LINK_SESSION_KEY"]) else None


def _login_of(user: User) -> _Login:
    return _Login(user.session_key, Caller(user.name, user.role, has_account=True))


def _login_by_link() -> _Login | None:
    """The link is in the server's log, so it holds only until the lab has had its first admin."""
    if has_had_an_admin(current_lab().store):
        return None
    return _Login(current_app.config["LINK_SESSION_KEY"], Caller(OPERATOR, Role.ADMIN, has_account=False))


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(_digest(given), _digest(secret))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _secret(home: Path) -> str:
    """Made once for each home, so that sessions outlive a restart."""
    path = home / "session.key"
    with FileLock(f"{path}.lock"):
        path.touch(mode=0o600)
        if not path.stat().st_size:
            path.write_text(secrets.token_hex(32))
        return path.read_text()
