"""What holds for all the pages about runs and their history."""

import re
from html import unescape

import pytest

from tests.support.history import Nights, a_result
from tests.support.web import ON_BOTH_DATABASES

OF_THE_LAB = ("/", "/runs", "/matrix", "/trends", "/regressions", "/diff")
OF_A_RUN = ("/runs/2", "/runs/2/findings", "/matrix?run=2", "/diff?after=2", "/regressions/1")
ODD = "<script>alert(1)</script> \0 \udc80 %s {}"


@pytest.fixture
def history(store):
    nights = Nights(store)
    for version, verdicts in (("1", ("pass", "crash")), (ODD, ("mismatch", "pass"))):
        results = [a_result(v, f"{ODD}{n}", op=None, version=version, ms=1.0) for n, v in enumerate(verdicts)]
        nights.run(*(each.model_copy(update={"message": ODD}) for each in results), name=ODD)


def test_an_empty_lab_has_every_page(member):
    assert {member.get(path).status_code for path in OF_THE_LAB} == {200}
    assert {member.get(path).status_code for path in OF_A_RUN} == {404}


@ON_BOTH_DATABASES
def test_names_stay_text_and_every_link_leads_somewhere(member, history):
    links = set()
    for path in (*OF_THE_LAB, *OF_A_RUN, "/regressions/triage?ids=1"):
        page = member.get(path).text
        assert r"&lt;script&gt;alert(1)&lt;/script&gt; \x00 \udc80" in page, path
        assert "<script>alert" not in page
        assert not re.search(r"<[^>]* style=", page)
        links.update(unescape(url) for url in re.findall(r'<a [^>]*?href="(/[^"]*)"', page))
    assert {url: status for url in links if (status := member.get(url, buffered=True).status_code) >= 400} == {}


@ON_BOTH_DATABASES
def test_a_bad_query_is_never_the_servers_fault(member, history):
    keys = {
        "/runs?": ("page", "per_page", "state", "search"),
        "/runs/2?": ("page", "subject", "target", "verdict", "cause", "search"),
        "/runs/2/report?": ("format",),
        "/matrix?": ("run", "only", "search", "page"),
        "/diff?after=2&": ("before", "kind", "target", "page"),
        "/trends?": ("suite", "subject", "target", "runs"),
        "/regressions?": ("state", "triage", "kind", "target", "search", "run", "group", "page"),
        "/regressions/triage?": ("ids",),
    }
    values = ("-1", "999", str(1 << 40), str(1 << 70), "%00", "%ED%B2%80", "%5C")
    answers = {
        f"{path}{key}={value}": member.get(f"{path}{key}={value}").status_code
        for path in keys
        for key in keys[path]
        for value in values
    }
    assert {url: status for url, status in answers.items() if status not in (200, 400, 404)} == {}
    assert {member.get(f"/{path}/{1 << 70}").status_code for path in ("runs", "regressions")} == {404}
