"""OPVERIFY_BROKER_URL. It means what it means to redis-py, on Celery's connection too."""

from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import redis

from opverify.pipeline.core.errors import InvalidInput

# Left to itself, Celery checks neither.
_VERIFIED = {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def describe_broker(url: str) -> str:
    """The URL without its password."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("redis", "rediss") and parts.hostname and (parts.path[1:] or "0").isdecimal():
            return f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}{parts.path}"
    except ValueError:
        pass
    raise InvalidInput("OPVERIFY_BROKER_URL is not a Redis URL. Write redis://[:PASSWORD@]HOST:PORT/NUMBER.")


def for_celery(url: str) -> tuple[str, dict[str, Any] | None]:
    """A URL without a query, which would replace the options for TLS, and those options."""
    describe_broker(url)
    options, parts = _options(url), urlsplit(url)
    # Quoted anew, since Celery takes a semicolon for the start of another broker's URL.
    user, password = (quote(options.get(key, ""), safe="") for key in ("username", "password"))
    plain = f"{parts.scheme}://{user}:{password}@{parts.netloc.rpartition('@')[2]}/{options.get('db', 0)}"
    tls = {key: value for key, value in options.items() if key.startswith("ssl_")}
    return plain, _VERIFIED | tls if parts.scheme == "rediss" else None


def _options(url: str) -> dict[str, Any]:
    if urlsplit(url).scheme == "redis" and "ssl_" in urlsplit(url).query:
        raise InvalidInput("OPVERIFY_BROKER_URL has options for TLS, but does not use it. Begin it with rediss://.")
    try:
        pool = redis.ConnectionPool.from_url(url)
        pool.make_connection()  # it checks the options, and opens no socket
    except (TypeError, ValueError, redis.RedisError) as error:
        raise InvalidInput(f"OPVERIFY_BROKER_URL has a wrong option: {str(error).rstrip('.')}.") from None
    options: dict[str, Any] = pool.connection_kwargs
    for key in _FILES:
        if key in options and not Path(options[key]).is_file():
            raise InvalidInput(f"In OPVERIFY_BROKER_URL, {key} names {options[key]}, which is no file on this host.")
    return options
