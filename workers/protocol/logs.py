"""The log of a server or a worker: a line for each event, with the ids of its run, batch and case."""

import json
import logging

from pythonjsonlogger.json import JsonFormatter

from opverify.pipeline.core.printable import printable

_IDS = ("run", "batch", "case", "case_id", "target")


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        ids = (f"{key}={json.dumps(vars(record)[key], ensure_ascii=False)}" for key in _IDS if key in vars(record))
        return printable(" ".join([*super().formatMessage(record).splitlines(), *ids]))


def formatter(as_json: bool) -> logging.Formatter:
    if as_json:
        return JsonFormatter(
            ["levelname", "name", "message"], rename_fields={"levelname": "level", "name": "logger"}, timestamp="time"
        )
    return _TextFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
