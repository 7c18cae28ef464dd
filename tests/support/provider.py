"""Glewlwyd, a real OpenID Connect provider, as Debian installs it."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
from joserfc.jwk import RSAKey

from tests.support.servers import HOST, Redis, Server
from tests.support.web import PASSWORD

CLIENT, SECRET = "opverify", "the-secret-of-the-lab"

_TABLES = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
_MODULES = {"user": "user", "client": "client", "user_auth_scheme": "scheme", "plugin": "plugin"}


class Glewlwyd(Server):
    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"http://{HOST}:{self.port}"
        self.issuer = f"{self.url}/api/oidc"
        assert _TABLES.exists(), "The tests need Debian's glewlwyd; `make test` installs it."
        with closing(sqlite3.connect(folder / "provider.db")) as database:
            database.executescript(_TABLES.read_text())
        (folder / "pages").mkdir()
        (folder / "pages" / "login.html").write_text("<title>Sign in</title>")
        settings = [
            f'port={self.port}; bind_address="{HOST}"; external_url="{self.url}"; login_url="login.html"',
            'api_prefix="api"; log_mode="console"; cookie_secure=0; admin_scope="g_admin"; profile_scope="g_profile"',
            'hash_algorithm="SHA512"; database={type="sqlite3"; path="provider.db"}',
            'static_files_path="pages/"; static_files_mime_types=({extension=".html"; mime_type="text/html"})',
            *(f'{kind}_module_path="/usr/lib/glewlwyd/{name}"' for kind, name in _MODULES.items()),
        ]
        (folder / "provider.conf").write_text("\n".join(settings) + "\n")

    def command(self):
        return ["glewlwyd", "--config-file=provider.conf"]

    answers = Redis.answers

    def admit(self, lab_url):
        key = RSAKey.generate_key(2048)
        verified = {"name": "email_verified", "user-property": "name", "type": "boolean", "mandatory": True}
        parameters = {
            "iss": self.issuer,
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "key": key.as_pem(private=True).decode(),
            "cert": key.as_pem(private=False).decode(),
            "auth-type-code-enabled": True,
            "pkce-allowed": True,
            "pkce-required": True,
            "email-claim": "mandatory",
            "claims": [verified | {"boolean-value-true": "verified", "boolean-value-false": "unverified"}],
        }
        self._add("mod/plugin", module="oidc", name="oidc", display_name="oidc", parameters=parameters)
        self._add(
            "client",
            client_id=CLIENT,
            password=SECRET,
            confidential=True,
            redirect_uri=[f"{lab_url}/sign-in/callback"],
            authorization_type=["code"],
            token_endpoint_auth_method=["client_secret_basic"],
            scope=[],
        )

    def add_user(self, username, email, is_verified=True):
        name = "verified" if is_verified else "unverified"
        self._add("user", username=username, name=name, email=email, password=PASSWORD, scope=["openid", "g_profile"])

    def sign_in(self, page, username):
        """What its own sign-in page does, for a browser that has been sent there."""
        page.wait_for_url(lambda url: url.startswith(self.url))
        onward = parse_qs(urlsplit(page.url).query)["callback_url"][0]
        assert page.request.post(f"{self.url}/api/auth/", data={"username": username, "password": PASSWORD}).ok
        assert page.request.put(f"{self.url}/api/auth/grant/{CLIENT}", data={"scope": "openid"}).ok
        page.goto(f"{onward}&g_continue")

    def _add(self, kind, /, **body):
        with httpx.Client(base_url=f"{self.url}/api/") as admin:
            admin.post("auth/", json={"username": "admin", "password": "password"}).raise_for_status()
            answer = admin.post(f"{kind}/", json=body)
            assert answer.is_success, answer.text
