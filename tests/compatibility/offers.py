"""What this checkout offers to programs, one fact a line.

python -m tests.compatibility.offers adds the new facts to promises/. It takes none away.
"""

import dataclasses
import enum
import inspect
import tempfile
from pathlib import Path

import click
from pydantic import BaseModel, TypeAdapter

import opverify
from opverify import plugin
from opverify.cli.main import main
from opverify.contract.suite import TargetContract
from opverify.pipeline.core.settings import Settings
from opverify.pipeline.report.json_report import report_schema
from opverify.pipeline.spec.recipes import Recipe
from opverify.pipeline.spec.schema import suite_schema
from opverify.pipeline.store.database import open_store
from opverify.pipeline.targets.registry import TARGETS, options_of
from opverify.web.api.openapi import openapi_document
from opverify.web.app import create_app
from opverify.workers.server.lab import Lab
from tests.compatibility.schemas import REQUIRES, facts_of_openapi, facts_of_schema

PROMISES = Path(__file__).with_name("promises")


def commands(command=main, words="opverify"):
    yield words
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        is_argument = parameter in arguments
        for name in [f"argument {arguments.index(parameter) + 1}"] if is_argument else parameter.opts:
            takes = "alone" if getattr(parameter, "is_flag", False) else "with a value"
            yield f"{words} {name} {takes}"
            yield from [f"{words} {name} many times"] * (parameter.multiple or parameter.nargs < 0)
            yield from [f"{words}{REQUIRES}{name}"] * parameter.required
            yield from (f"{words} {name} may be {choice}" for choice in getattr(parameter.type, "choices", ()))
            if isinstance(parameter.default, str | int | float) and parameter.default is not False:
                yield f"{words} {name} is {parameter.default} by default"
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{words} {name}")


def configuration():
    yield from (f"OPVERIFY_{name.upper()}" for name in Settings.model_fields)
    for target in TARGETS:
        yield target
        for key, option in options_of(target).items():
            yield f"{target}:{key}"
            yield from (f"{target}:{key} may be {choice}" for choice in option.choices)
            is_needed = option.default is dataclasses.MISSING
            yield f"{target}{REQUIRES}{key}" if is_needed else f"{target}:{key} is {option.default} by default"
    yield from facts_of_schema("targets.NAME", TypeAdapter(Recipe).json_schema(), is_input=True)


def suite():
    return facts_of_schema("suite", suite_schema(), is_input=True)


def report():
    return facts_of_schema("report", report_schema(), is_input=False)


def http():
    with tempfile.TemporaryDirectory() as home, open_store(settings := Settings(home=home, database_url=None)) as store:
        app = create_app(Lab(settings, store, 0), hosts=["localhost"], sign_in_key="unused")
        with app.app_context():
            yield from facts_of_openapi(openapi_document())
    for rule in app.url_map.iter_rules():  # people keep links to pages
        if "GET" in rule.methods and not rule.rule.startswith(("/api/", "/static/")):
            yield f"GET {rule.rule}"


def python():
    public = {
        f"{module.__name__}.{name}": getattr(module, name) for module in (opverify, plugin) for name in module.__all__
    }
    for name, offered in (public | {"opverify.contract.suite.TargetContract": TargetContract}).items():
        yield name
        if inspect.isfunction(offered) or dataclasses.is_dataclass(offered):
            yield from _parameters(name, offered)
        if inspect.isclass(offered):
            yield from _members(name, offered)


def _members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("opverify")]
    yield from (f"{name} is a kind of {base.__name__}" for base in ours[1:] if base.__name__ in opverify.__all__)
    yield from (f"{name}{REQUIRES}{method} of a subclass" for method in getattr(kind, "__abstractmethods__", ()))
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} is {member.value}" for member in kind)
    for member in {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}:
        if not member.startswith(("_", "model_", "test_")):
            yield f"{name}.{member}"
            if inspect.isfunction(method := inspect.getattr_static(kind, member, None)) and not issubclass(
                kind, BaseModel
            ):
                yield from _parameters(f"{name}.{member}", method)


def _parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values(), start=1):
        by_place = f" in place {place}" if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"{name} takes {parameter.name}{by_place}"
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            yield f"{name}{REQUIRES}{parameter.name}"
        elif isinstance(parameter.default, str | int | float):
            yield f"{name} takes {parameter.name}, {parameter.default!r} by default"


SURFACES = {surface.__name__: surface for surface in (commands, configuration, suite, report, http, python)}


def promised(surface):
    path = PROMISES / f"{surface}.txt"
    return set(path.read_text(encoding="utf-8").splitlines()) if path.exists() else set()


def broken(promises, offers):
    """What is gone, and what is now required of something that was there before."""
    gone = {fact for fact in promises - offers if REQUIRES not in fact}
    demanded = {fact for fact in offers - promises if REQUIRES in fact and fact.partition(REQUIRES)[0] in promises}
    return sorted(gone | demanded)


if __name__ == "__main__":
    for surface, offer in SURFACES.items():
        before, now = promised(surface), set(offer())
        lasting = {fact for fact in before if REQUIRES not in fact}  # a requirement may be dropped, and then for good
        facts = sorted(lasting | (now - set(broken(before, now))))
        (PROMISES / f"{surface}.txt").write_text("".join(f"{fact}\n" for fact in facts), encoding="utf-8")
