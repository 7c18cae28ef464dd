"""When a schedule is due."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from opverify.pipeline.core.errors import InvalidInput, about, suggest

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_SPELLING = 'Write minute, hour, day, month and weekday, such as "30 2 * * 1-5".'


@about("cron")
def next_slot(cron: str, time_zone: str, after: datetime) -> datetime:
    """In UTC. As in cron, a time that the clocks skip comes right after the jump, and one they repeat comes once."""
    expression = _SHORTHANDS.get(cron.strip().lower(), cron)
    try:
        if len(expression.split()) != 5:
            raise CronSimError("It needs five fields")
        for slot in CronSim(expression, after.astimezone(ZoneInfo(time_zone))):
            if slot.astimezone(UTC) > after:  # inside a repeated hour, the first may lie in the past
                return slot.astimezone(UTC)
    except CronSimError as error:
        raise InvalidInput(f'Cannot read the cron expression "{cron}". {error}. {_SPELLING}') from None
    raise InvalidInput(f'The cron expression "{cron}" names no time that will come. {_SPELLING}')


@about("time_zone")
def known_time_zone(name: str) -> str:
    """In any letter case."""
    zones = {zone.casefold(): zone for zone in sorted(available_timezones())}
    if zone := zones.get(name.strip().casefold()):
        return zone
    in_that_city = [zone for folded, zone in zones.items() if folded.endswith(f"/{name.strip().casefold()}")]
    hint = f'Did you mean "{in_that_city[0]}"?' if in_that_city else suggest(name, zones.values())
    raise InvalidInput(f'There is no time zone "{name}". {hint}')
