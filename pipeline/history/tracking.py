"""How one more result moves the regressions of its series. Nothing here touches the database."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from opverify.pipeline.history.flips import (
    Flip,
    deterioration,
    drift,
    failing_kind,
    failure,
    mended,
    slowdown,
    worsening,
)
from opverify.pipeline.history.series import Point, after, before, comparable, is_older_release
from opverify.pipeline.store.kinds import ChangeKind, RegressionState

BAD_RUNS_END_FLAKINESS = 3
GOOD_RUNS_END_FLAKINESS = 10

_FAILURES = (ChangeKind.BROKE, ChangeKind.LOST_SUPPORT)
_Detect = Callable[[Point, Sequence[Point], Point | None], Flip | None]
# A series has at most one live regression in each of these respects, beside those that have been triaged.
_RESPECTS: dict[tuple[ChangeKind, ...], _Detect] = {
    _FAILURES: failure,
    (ChangeKind.DRIFTED,): drift,
    (ChangeKind.SLOWED,): slowdown,
}


@dataclass(eq=False)
class Tracked:
    """A regression, as far as its state goes."""

    flip: Flip
    state: RegressionState = RegressionState.SUSPECTED
    was_flaky: bool = False
    is_triaged: bool = False
    closed_by: Point | None = None
    excused_in: Point | None = None  # it passes there, but only by another tolerance rule


@dataclass(frozen=True)
class Sighting:
    """A result shows a regression. It is news the first time that this is certain."""

    regression: Tracked
    point: Point
    news: ChangeKind | None = None


@dataclass(frozen=True)
class Fix:
    bad: Point
    good: Point


class Tracker:
    """For one series. It changes and adds to the regressions that it is given."""

    def __init__(self, regressions: list[Tracked], *, trust_repeats: bool) -> None:
        """With `trust_repeats`, a finding that a fresh process gave again needs no other re-run."""
        self.regressions, self._trust_repeats = regressions, trust_repeats

    def add(self, now: Point, others: Sequence[Point], pinned: Sequence[Point] = ()) -> list[Sighting | Fix]:
        """`others` are the series' latest results in other runs, and `pinned` its results in the baseline."""
        earlier, later = before(now, others), after(now, others)
        baseline = next(iter(before(now, pinned)), None)
        if later:
            return list(self._add_late(now, earlier, later, baseline))
        events: list[Sighting | Fix] = []
        for kinds, detect in _RESPECTS.items():
            known = self._known(now, kinds)
            live = [each for each in known if each.state.is_live]
            followed = [event for each in live for event in self._follow(each, now, earlier)]
            events += [each for each in followed if isinstance(each, Sighting)]
            events += [each for each in followed if isinstance(each, Fix)][:1]
            normal = _since_acceptance(self._known(now, kinds + _FAILURES), earlier, baseline)
            standing = [each for each in known if each.state.is_live or _is_still_accepted(each, earlier)]
            flip = (None if live else detect(now, *normal)) or _past_triage(now, standing)
            if kinds is _FAILURES and not standing:
                flip = flip or deterioration(now, *normal)
            if flip:
                events += self._open(flip, now, known)
            elif kinds is _FAILURES and not live and (bad := mended(now, earlier)) and not _is_intermittent(bad):
                events.append(Fix(bad, now))
        return events

    def _known(self, now: Point, kinds: Sequence[ChangeKind]) -> list[Tracked]:
        """A regression of a newer release is no business of an older one."""
        return [
            each
            for each in self.regressions
            if each.flip.kind in kinds and comparable(now, each.flip.bad) and not is_older_release(now, each.flip.bad)
        ]

    def _open(self, flip: Flip, now: Point, known: Sequence[Tracked]) -> Iterator[Sighting]:
        if all(each.flip.bad.id != flip.bad.id for each in known):
            regression = Tracked(flip, was_flaky=any(each.was_flaky for each in known))
            self.regressions.append(regression)
            yield self._suspect(regression, now)

    def _suspect(self, regression: Tracked, now: Point) -> Sighting:
        regression.state = RegressionState.SUSPECTED
        if now.verdict.is_finding and (now.repeated is False or (now.repeated and self._trust_repeats)):
            return Sighting(regression, now, settle(regression, agrees=now.repeated))
        return Sighting(regression, now)

    def _follow(self, regression: Tracked, now: Point, earlier: Sequence[Point]) -> Iterator[Sighting | Fix]:
        flip = regression.flip
        shows = flip.shows_in(now)
        if shows is None and flip.kind in _FAILURES and now.passes and now.run_id > flip.bad.run_id:
            regression.excused_in = now
        if shows is None or (not shows and now.run_id <= flip.bad.run_id):
            return
        streak = _streak(flip, [now, *earlier])
        last_bad = next((each for each in earlier if flip.shows_in(each)), flip.bad)
        if shows:
            yield self._seen_again(regression, now, streak)
        elif regression.state is RegressionState.OPEN and now.passes and _is_intermittent(last_bad):
            yield Sighting(regression, now, settle(regression, agrees=False))  # this pass may be luck
        elif streak >= _good_runs_needed(regression):
            if regression.state is RegressionState.OPEN and now.passes:  # or else it is only as bad as it was
                yield Fix(last_bad, now)
            regression.state, regression.closed_by = RegressionState.FIXED, now

    def _seen_again(self, regression: Tracked, now: Point, streak: int) -> Sighting:
        if regression.flip.kind in _FAILURES and not regression.is_triaged:
            regression.flip = replace(regression.flip, kind=failing_kind(now))
        if regression.state is RegressionState.SUSPECTED and now.run_id > regression.flip.bad.run_id:
            return Sighting(regression, now, settle(regression, agrees=not _is_intermittent(now)))
        if regression.state is RegressionState.FLAKY and streak >= BAD_RUNS_END_FLAKINESS:
            return self._suspect(regression, now)
        return Sighting(regression, now)

    def _add_late(
        self, now: Point, earlier: Sequence[Point], later: Sequence[Point], baseline: Point | None
    ) -> Iterator[Sighting]:
        """Later runs have said how the series stands, so this one can only fill in its past."""
        known = self._known(now, _FAILURES)
        if live := [each for each in known if each.state.is_live]:
            yield from (Sighting(each, now) for each in live if each.flip.shows_in(now))
        elif flip := failure(now, earlier, baseline):
            if fix := next((each for each in later if flip.shows_in(each) is False), None):
                self.regressions.append(Tracked(flip, RegressionState.FIXED, closed_by=fix))
                yield Sighting(self.regressions[-1], now)
        elif (flip := failure(later[0], [now])) and all(map(flip.shows_in, later)) and not known:
            self.regressions.append(Tracked(flip))  # its next result will be the re-run


def settle(regression: Tracked, *, agrees: bool) -> ChangeKind | None:
    """Take in what a re-run says. Returns the news, if there is any."""
    if agrees:
        regression.state = RegressionState.OPEN
        return regression.flip.kind
    news = None if regression.was_flaky else ChangeKind.FLAKY
    regression.state, regression.was_flaky = RegressionState.FLAKY, True
    return news


def _past_triage(now: Point, standing: Sequence[Tracked]) -> Flip | None:
    """Triage speaks of the result that someone saw. One that is worse than all those is a regression of its own."""
    if not standing or not all(each.is_triaged for each in standing):
        return None
    flips = [worsening(now, each.flip) for each in standing]
    return flips[-1] if all(flips) else None


def _is_still_accepted(regression: Tracked, earlier: Sequence[Point]) -> bool:
    """An accepted drift or slowdown needs no such care: the usual limits start anew from it."""
    flip = regression.flip
    since = (each for each in earlier if each.run_id > flip.bad.run_id)
    is_accepted = regression.state is RegressionState.ACCEPTED and flip.kind in _FAILURES
    return is_accepted and all(flip.shows_in(each) is not False for each in since)


def _since_acceptance(
    known: Sequence[Tracked], earlier: Sequence[Point], baseline: Point | None
) -> tuple[Sequence[Point], Point | None]:
    """What was accepted is the new normal."""
    start = max((each.flip.bad.run_id for each in known if each.state is RegressionState.ACCEPTED), default=0)
    since = [each for each in earlier if each.run_id >= start]
    return since, baseline if baseline and baseline.run_id >= start else None


def _is_intermittent(point: Point) -> bool:
    return point.repeated is False


def _streak(flip: Flip, points: Sequence[Point]) -> int:
    """How many of the latest points agree with the first on whether the flip shows."""
    telling = [shows for each in points if (shows := flip.shows_in(each)) is not None]
    return next((count for count, shows in enumerate(telling) if shows != telling[0]), len(telling))


def _good_runs_needed(regression: Tracked) -> int:
    if regression.state is RegressionState.FLAKY:
        return GOOD_RUNS_END_FLAKINESS
    return 2 if regression.flip.kind is ChangeKind.SLOWED else 1
