"""Calls and answers between an owner and its child, which may have other versions of Python and NumPy.

Arguments and answers go through the codec, by the function's annotations. A request names a function and its
arguments' classes, since the owner is trusted; an answer names nothing.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from functools import cache
from inspect import signature
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pkgutil import resolve_name
from typing import Any, NamedTuple, get_type_hints

from opverify.pipeline.core.errors import Failure
from opverify.pipeline.core.nameless import NamelessFile
from opverify.pipeline.core.shelves import Message

# Sent by a child around a wait that is not its target's doing. The first may go on to say what for.
STOP_THE_CLOCK, START_THE_CLOCK = b"stop", b"start"
RESET_THE_CLOCK = b"reset"  # it has finished one of many like steps
_FILE = b"file"  # a descriptor follows, for the next message


class Request(NamedTuple):
    names: bytes
    arguments: Message


def name_of(thing: Any) -> str:
    return f"{thing.__module__}:{thing.__qualname__}"


def request_for(function: Callable[..., object], arguments: Sequence[object]) -> Request:
    classes: list[Any] = [type(each) if is_dataclass(each) else None for each in arguments]  # not a declared base
    names = [each and name_of(each) for each in (function, *classes)]
    return Request(json.dumps(names).encode(), Message.of(arguments, _arguments_of(function, *classes)))


def read_request(request: Request) -> tuple[Callable[..., object], tuple[object, ...]]:
    function, *classes = (name and resolve_name(name) for name in json.loads(request.names))
    return function, request.arguments.value(_arguments_of(function, *classes), in_memory=True)


def answer_for(function: Callable[..., object] | None, value: object, failure: Failure | None = None) -> Message:
    return Message.of((value, failure), _answer_of(function))


def read_answer(function: Callable[..., object], answer: Message) -> Any:
    value, failure = answer.value(_answer_of(function))
    if failure:
        raise failure.error()
    return value


def send(calls: Connection, message: Message) -> None:
    for file in message.files:
        calls.send_bytes(_FILE)
        send_handle(calls, file.descriptor, 0)  # only Windows needs the other's pid
    calls.send_bytes(message.data)


def receive(calls: Connection) -> Message:
    files = []
    while (data := calls.recv_bytes()) == _FILE:
        files.append(NamelessFile(recv_handle(calls)))
    return Message(data, tuple(files))


def tell(control: Connection, message: object) -> None:
    """To or from a zygote."""
    control.send_bytes(json.dumps(message).encode())


def hear(control: Connection) -> Any:
    return json.loads(control.recv_bytes())


@cache
def _arguments_of(function: Callable[..., object], *classes: type | None) -> Any:
    hints = get_type_hints(function)
    kinds = tuple(kind or hints[name] for kind, name in zip(classes, signature(function).parameters, strict=False))
    return tuple[kinds]  # type: ignore[valid-type]


@cache
def _answer_of(function: Callable[..., object] | None) -> Any:
    returned = get_type_hints(function).get("return", type(None)) if function else type(None)
    return tuple[returned | None, Failure | None]  # type: ignore[valid-type]
