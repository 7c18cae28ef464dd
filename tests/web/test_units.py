from tests.support.history import Nights, a_result
from tests.support.web import ON_BOTH_DATABASES, words_of


@ON_BOTH_DATABASES
def test_a_unit_is_named_and_pointed_out_while_it_alone_has_a_finding(api, viewer, store):
    def others():
        return api.get("/api/v1/runs/4/report").json["results"][0]["other_units"]

    nights = Nights(store)
    nights.run(a_result("pass", unit="phone-1"))
    nights.run(a_result("pass", unit="phone-2"))
    nights.run(a_result("mismatch", unit="board", device="another class"))
    nights.start(a_result("mismatch", unit="phone-3"))
    assert others() == ["phone-1", "phone-2"]
    page = words_of(viewer.get("/results/4"))
    assert 'Only on "phone-3": it passes on phone-1, phone-2' in page
    assert "Unit phone-3" in page
    nights.start(a_result("mismatch", unit="phone-2"))
    assert others() == []
