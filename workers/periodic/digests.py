"""Delivering digests through Apprise, which knows webhooks, e-mail and chat services by their URLs."""

import logging
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.core.settings import read_settings
from opverify.pipeline.history.digest import one_line
from opverify.pipeline.store.database import Store
from opverify.pipeline.store.deliveries import claim_letter, record_attempt

if TYPE_CHECKING:
    from apprise import Apprise

log = logging.getLogger(__name__)

_ATTEMPT_SECONDS = 30
# Chat services ring for "@ALL", "<@123>" and "<!channel>", which may be a case's name. "mnn@3.6" is a release.
_MENTION = re.compile(r"(?<!\w)@|@(?!\d{1,4}\.\d)|<(?=!)")
_UNSEEN = "\u200b"


def deliver_due(store: Store) -> Iterator[str | None]:
    """Attempt each delivery that is due, and yield its problem, if it has one."""
    while letter := claim_letter(store):
        lab = read_settings().public_url
        link = f"\n{str(lab).rstrip('/')}/{f'runs/{letter.run_id}' if letter.run_id else 'schedules'}" if lab else ""
        problem = send(letter.url, letter.title, letter.body + link)
        record_attempt(store, letter, problem)
        if problem:
            log.warning("A digest did not reach %s. %s", letter.destination, problem)
        yield problem


def send(url: str, title: str, body: str) -> str | None:
    """Returns the problem, if there is one."""
    try:
        sender = _sender(url)
    except InvalidInput as refusal:
        return str(refusal)
    # As text, so that Apprise escapes it for services that read HTML or Markdown.
    with sender.notify(_quiet(body), _quiet(title), body_format="text", timeout=_ATTEMPT_SECONDS) as outcome:
        if outcome:
            return None
        return one_line(" ".join(entry.message for entry in outcome.logs())) or "It gave no answer in time."


def without_secrets(url: str) -> str:
    """It also checks the URL. A path or a query may be the secret, so only the service and the host are kept."""
    service: Any = _sender(url)[0]
    scheme, _, rest = service.url(privacy=True).partition("://")
    if scheme.startswith("ntfy") and service.mode == "cloud":  # its topic then stands in the host's place
        return f"{scheme}://"
    return f"{scheme}://{rest.partition('/')[0].partition('?')[0].rpartition('@')[2]}"


def _sender(url: str) -> "Apprise":
    from apprise import Apprise, AppriseAsset, OverflowMode
    from apprise.logger import quiet_logs

    sender = Apprise(asset=AppriseAsset(app_id="opverify", app_desc="opverify", image_url_mask="", image_url_logo=""))
    with quiet_logs():
        if not sender.add(url) or len(sender) != 1:
            raise InvalidInput(
                "That is not one URL of a service that Apprise knows. Write, for example, jsons://HOST/PATH for a "
                "webhook, mailtos://USER:PASSWORD@HOST?to=ADDRESS for e-mail, or a Slack or Discord webhook's own URL."
            )
    service: Any = sender[0]
    if service.overflow_mode == OverflowMode.UPSTREAM:  # Discord, for one, refuses more than 2,000 characters
        service.overflow_mode = OverflowMode.SPLIT
    return sender


def _quiet(text: str) -> str:
    return _MENTION.sub(lambda found: found[0] + _UNSEEN, text)
