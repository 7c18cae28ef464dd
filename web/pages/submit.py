"""The page on which one uploads a model and picks targets."""

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from opverify.pipeline.errors import InvalidInput
from opverify.pipeline.limits import UPLOAD_BYTES
from opverify.pipeline.store.references import Upload
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.uploads import save_upload
from opverify.pipeline.targets.registry import RUNTIMES, installed_runtimes
from opverify.web.access import needs
from opverify.web.context import current_lab, current_user
from opverify.web.model_form import FILE_FIELDS, TEXT_FIELDS, ModelForm
from opverify.web.security import takes_up_to

routes = Blueprint("submit", __name__)


@routes.get("/new")
@needs(Role.MEMBER)
def blank() -> ResponseReturnValue:
    return _page(ModelForm(runtimes=installed_runtimes()))


@routes.post("/new")
@needs(Role.MEMBER)
@takes_up_to(UPLOAD_BYTES)
def submit() -> ResponseReturnValue:
    form = ModelForm(request.form.getlist("runtime"), {key: request.form.get(key, "") for key in TEXT_FIELDS})
    try:
        _take_files(form)
        run_id = current_lab().submit(form.suite(), current_user())
    except InvalidInput as problem:
        return _page(form, str(problem)), 400
    return redirect(url_for("runs.show", run_id=run_id), 303)


def _take_files(form: ModelForm) -> None:
    """Files are stored before anything is checked: a browser cannot fill them in again after an error."""
    problem = None
    for key in FILE_FIELDS:
        try:
            if file := request.files.get(key):
                form.files[key] = save_upload(current_lab().store, file.stream, file.filename or key, current_user())
            elif kept := request.form.get(f"kept_{key}"):
                form.files[key] = Upload.parse(kept)
        except InvalidInput as error:
            problem = problem or error
    if problem:
        raise problem


def _page(form: ModelForm, problem: str | None = None) -> str:
    # With a broker the work is done elsewhere, so what this host has installed says nothing.
    usable = RUNTIMES if current_lab().settings.broker_url else installed_runtimes()
    limits = {"runtimes": RUNTIMES, "usable": usable, "upload_bytes": UPLOAD_BYTES}
    return render_template("submit.html", form=form, problem=problem, **limits)
