"""A form acts once, though a double click or a reload sends it twice. The second time leads where the first did."""

import hashlib
import secrets
import time
from contextlib import suppress

from flask import Flask, Response, abort, flash, g, redirect, request
from flask.typing import ResponseReturnValue

from opverify.pipeline.core.errors import Unavailable
from opverify.pipeline.store.sent_forms import claim_form, settle_form, where_it_led
from opverify.web.context import current_lab, is_for_a_program
from opverify.web.pending import PASSWORD_FIELDS

_FIELD = "once"  # another value each time that a page is made
_WAIT_SECONDS, _PAUSE_SECONDS = 120, 0.1


def install(app: Flask) -> None:
    app.add_template_global(lambda: secrets.token_hex(16), "form_nonce")
    app.before_request(_unless_it_has_come)
    app.after_request(_remember)


def acted(response: ResponseReturnValue) -> ResponseReturnValue:
    """For a view that has acted and does not redirect."""
    g.has_acted = True
    return response


def _unless_it_has_come() -> ResponseReturnValue | None:
    if request.method != "POST" or is_for_a_program() or "caller" not in g or not request.form.get(_FIELD):
        return None
    if request.blueprint == "access":  # signing in and out sets a cookie, which the second answer needs too
        return None
    # A form that was changed after going back is another.
    typed = [each for each in request.form.items(multi=True) if each[0] not in PASSWORD_FIELDS]
    files = [(name, each.filename) for name, each in request.files.items(multi=True)]
    digest = hashlib.sha256(ascii((g.caller.name, request.full_path, typed, files)).encode()).hexdigest()
    store, deadline = current_lab().store, time.monotonic() + _WAIT_SECONDS
    while not claim_form(store, digest):
        if place := where_it_led(store, digest):
            flash("That was sent twice, and has been done once.")
            return redirect(place, 303)
        if time.monotonic() > deadline:
            abort(409, "This form has been sent already, and is not done yet. See if it took effect before you retry.")
        time.sleep(_PAUSE_SECONDS)
    g.sent_form = digest
    return None


def _remember(response: Response) -> Response:
    if digest := g.pop("sent_form", None):
        own_page = request.script_root + request.path if g.get("has_acted") else None
        with suppress(Unavailable):  # what has been done must still be answered
            settle_form(current_lab().store, digest, response.location if response.status_code == 303 else own_page)
    return response
