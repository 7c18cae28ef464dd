"""What this checkout offers to programs, as pairs of a subject and a fact. promises/ has those that a release showed.

`python -m tests.compatibility.offers commands` prints a surface in the form of its file there.
"""

import dataclasses
import enum
import inspect
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import click
from pydantic import TypeAdapter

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
from tests.compatibility.schemas import NEEDS, facts_of_openapi, facts_of_schema

PROMISES = Path(__file__).with_name("promises")


def commands(command=main, words="opverify"):
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    yield words, "runs"
    for each in command.params:
        for name in [f"argument {arguments.index(each) + 1}"] if each in arguments else each.opts:
            facts = [f"{name} alone" if getattr(each, "is_flag", False) else name]
            facts += [f"{name}..."] * (each.multiple or each.nargs < 0) + [NEEDS + name] * each.required
            facts += [f"{name}={choice}" for choice in getattr(each.type, "choices", ())]
            facts += [f"{name} defaults to {each.default}"] * isinstance(each.default, str | int | float)
            yield from ((words, fact) for fact in facts)
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{words} {name}")


def configuration():
    yield from (("environment", f"OPVERIFY_{name.upper()}") for name in Settings.model_fields)
    for target in TARGETS:
        for key, option in options_of(target).items():
            default = NEEDS + key if option.default is dataclasses.MISSING else f"{key} defaults to {option.default}"
            yield from ((target, fact) for fact in (key, default, *(f"{key}={each}" for each in option.choices)))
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
    yield from (("pages", rule.rule) for rule in app.url_map.iter_rules() if "GET" in rule.methods)


def python():
    public = {"opverify.contract.suite.TargetContract": TargetContract}
    for module in (opverify, plugin):
        yield from ((module.__name__, name) for name in module.__all__)
        public |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    for name, offered in public.items():
        if inspect.isfunction(offered) or dataclasses.is_dataclass(offered):
            yield from _parameters(f"{name}()", offered)
        if inspect.isclass(offered):
            yield from _members(name, offered)


def _members(name, kind):
    yield from ((name, f"a kind of {base.__name__}") for base in kind.__mro__[1:])
    yield from ((name, NEEDS + method) for method in getattr(kind, "__abstractmethods__", ()))
    if issubclass(kind, enum.Enum):
        yield from ((name, f"={member.value}") for member in kind)
    for member in {key for base in kind.__mro__ for key in (*vars(base), *inspect.get_annotations(base))}:
        if not member.startswith("_"):
            yield name, member
            if inspect.isfunction(method := inspect.getattr_static(kind, member, None)):
                yield from _parameters(f"{name}.{member}()", method)


def _parameters(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters, start=1):
        if each.kind is each.VAR_KEYWORD:
            yield name, "any keyword"
        else:
            yield name, each.name
            yield from [(name, f"{each.name} in place {place}")] * (each.kind is each.POSITIONAL_OR_KEYWORD)
            yield name, NEEDS + each.name if each.default is each.empty else f"{each.name} defaults to {each.default}"


SURFACES = {surface.__name__: surface for surface in (commands, configuration, suite, report, http, python)}


def promised(surface):
    """An entry is `subject | subject: fact, fact`, and goes on in indented lines."""
    lines = (PROMISES / f"{surface}.txt").read_text(encoding="utf-8").replace("\n    ", " ").splitlines()
    entries = [line.split(": ", 1) for line in lines if not line.startswith("#")]
    return {pair for subjects, facts in entries for pair in product(subjects.split(" | "), facts.split(", "))}


def broken(promises, offers):
    """What is gone, and what a promised subject has come to need. A limit on a new key binds no old program."""
    subjects = {subject for subject, _ in promises}
    keys = {(subject, fact.split()[0]) for subject, fact in promises}

    def binds(subject, fact):
        key, *limit = fact.removeprefix(NEEDS).rsplit(" ", 2)
        return (subject, key) in keys if len(limit) == 2 else subject in subjects

    gone = {(subject, fact) for subject, fact in promises - offers if not fact.startswith(NEEDS)}
    return sorted(gone | {each for each in offers - promises if each[1].startswith(NEEDS) and binds(*each)})


if __name__ == "__main__":
    by_subject = defaultdict(list)
    for subject, fact in sorted(set(SURFACES[sys.argv[1]]())):
        by_subject[subject].append(fact)
    print(*(f"{subject}: {', '.join(facts)}" for subject, facts in by_subject.items()), sep="\n")
