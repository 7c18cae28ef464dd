import os

from opverify.workers.agent.profiles import cpu_worker


def test_ascend_is_offered_only_where_its_converter_is_installed(tmp_path, monkeypatch):
    def offered():
        profile = cpu_worker()
        return ["ascend" in {offer.name for offer in offers} for offers in (profile.runs, profile.converts)]

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    assert offered() == [False, False]
    (tmp_path / "atc").touch(mode=0o755)
    assert offered() == [True, True]
