"""A body for each operation that takes JSON."""

_RULE = {"target": "mnn", "op": "Tanh", "atol": 0.001, "reason": "Its table is this coarse."}
_SUITE = {"targets": ["mnn"], "cases": [{"name": "tanh", "op": "Tanh", "input_shapes": {"x": [8]}}]}
_SCHEDULE = {"name": "weekdays", "cron": "30 2 * * 1-5", "suite": "smoke", "targets": ["mnn"]}

BODIES: dict[str, object] = {
    "submit_suite": _SUITE,
    "submit_selection": {"suite": _SUITE, "only": ["tanh"]},
    "submit_builtin_suite": {"targets": ["mnn"]},
    "inspect_model": {"model": "upload:SHA256/net.pb"},
    "diagnose_result": {"seconds": 300},
    "fix_result": {"seconds": 300},
    "acknowledge_regressions": {"ids": [1]},
    "mark_regressions_known": {"ids": [1], "link": "https://example.com/issues/7"},
    "accept_regressions": {"ids": [1], "reason": "The new kernel rounds differently."},
    "triage_fault": {"state": "reported", "link": "https://example.com/issues/7"},
    "add_rule": _RULE,
    "change_rule": _RULE,
    "retire_rule": {"reason": "The runtime has mended it."},
    "add_schedule": _SCHEDULE,
    "change_schedule": _SCHEDULE,
    "create_token": {"name": "laptop", "days": 90},
    "add_user": {"name": "bo", "role": "member", "password": "THEIR PASSWORD"},
    "change_user": {"role": "viewer"},
    "change_own_password": {"current": "YOUR OLD PASSWORD", "new": "YOUR NEW PASSWORD"},
    "drain_worker": {"name": "phone-3"},
    "resume_worker": {"name": "phone-3"},
}
