"""Signing in through an OpenID Connect provider."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask, Response, abort, current_app

from opverify.pipeline.core.errors import InvalidInput, Unavailable
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.users import User, user_of_provider
from opverify.web.context import current_lab

log = logging.getLogger(__name__)

_CLIENT = "opverify.provider"


def install(app: Flask, settings: Settings) -> None:
    app.add_template_global(has_provider)
    if settings.oidc_issuer is None:
        return
    from authlib.integrations.flask_client import OAuth

    app.extensions[_CLIENT] = OAuth(app).register(
        "provider",
        client_id=settings.oidc_client_id,
        client_secret=settings.oidc_client_secret,
        server_metadata_url=f"{str(settings.oidc_issuer).rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"scope": "openid email profile", "code_challenge_method": "S256", "default_timeout": 10},
    )


def has_provider() -> bool:
    return _CLIENT in current_app.extensions


def to_the_provider(way_back: str) -> Response:
    with _client() as client:
        redirection: Response = client.authorize_redirect(way_back)
        return redirection


def user_back_from_the_provider() -> User:
    lab = current_lab()
    claim, role = lab.settings.oidc_name_claim, lab.settings.oidc_role
    with _client() as client:
        token = client.authorize_access_token()
        if not (claims := token.get("userinfo")):  # of the ID token, whose signature, audience and nonce hold
            raise InvalidInput("The provider sent no ID token. It must allow this lab the scope openid.")
        if claim not in claims and (more := client.userinfo(token=token)).get("sub") == claims["sub"]:
            claims = more | claims
    if not isinstance(name := claims.get(claim), str):
        raise InvalidInput(f'The provider did not send the claim "{claim}", by which this lab names its users.')
    if claim == "email" and claims.get("email_verified") not in (True, "true"):
        raise InvalidInput(f"The provider does not say that the address {name} is verified, so anyone could claim it.")
    return user_of_provider(lab.store, json.dumps([claims["iss"], claims["sub"]]), name, Role(role) if role else None)


@contextmanager
def _client() -> Iterator[Any]:
    from authlib.common.errors import AuthlibBaseError
    from joserfc.errors import JoseError
    from requests import RequestException

    if not has_provider():
        abort(404, "This lab has no single sign-on.")
    try:
        yield current_app.extensions[_CLIENT]
    except (AuthlibBaseError, JoseError) as error:
        log.warning("A sign-in through the provider failed: %r", error)  # its words come from the address bar
        raise InvalidInput(
            "The provider did not sign you in, or its answer was not for this browser. Try again."
        ) from None
    except RequestException as error:
        raise Unavailable(f"Cannot use the provider {current_lab().settings.oidc_issuer}: {error}") from None
