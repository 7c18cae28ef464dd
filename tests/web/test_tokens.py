import re

from sqlalchemy import update

from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tables import TokenRow
from opverify.pipeline.store.tokens import create_token, list_tokens, valid_token
from opverify.pipeline.store.users import add_user, change_user, remove_user
from tests.support.lab import op_suite
from tests.support.servers import wait_until
from tests.support.web import ON_BOTH_DATABASES, PASSWORD, a_program, refusal


def made_on_the_page(browser, **fields):
    return re.search(r"opv_\w{64}", browser.send("/settings/tokens", **fields).text)[0]


def test_a_token_is_shown_once_acts_as_its_owner_and_ends_when_revoked(app, member):
    secret = made_on_the_page(member, name="laptop", role="member")
    assert secret not in member.get("/settings/tokens").text + member.get("/api/v1/tokens").text
    program = a_program(app, secret)
    assert program.get(program.post("/api/v1/runs", json=op_suite(1)).location).json["submitted_by"] == "member"
    assert program.get("/workers").status_code == 302  # it opens no page
    assert [member.send("/settings/tokens/1/revoke").status_code for _ in range(2)] == [303, 303]
    assert refusal(program.get("/api/v1/me"))[0] == 401


@ON_BOTH_DATABASES
def test_a_token_never_outranks_its_owner_and_ends_with_them(app, member, store):
    assert member.send("/settings/tokens", name="more", role="admin").status_code == 400
    program = a_program(app, made_on_the_page(member, name="laptop", role="member"))
    for role, effective in ((Role.VIEWER, "viewer"), (Role.ADMIN, "member")):
        change_user(store, "member", role=role)
        assert program.get("/api/v1/me").json["role"] == effective
    remove_user(store, "member")
    add_user(store, "member", Role.MEMBER, PASSWORD)
    assert refusal(program.get("/api/v1/me"))[0] == 401


def test_only_an_admin_makes_the_labs_tokens(member, admin, store):
    for asked in ({"role": "worker"}, {"role": "viewer", "shared": "true"}):
        assert member.send("/settings/tokens", name="rack", **asked).status_code == 403
        token = valid_token(store, made_on_the_page(admin, name="rack", **asked))
        assert (token.role, token.owner) == (asked["role"], None)


def test_only_an_admins_token_makes_tokens(app, member, api, store):
    for program in (api, a_program(app, create_token(store, "own", owner="member"))):
        assert refusal(program.post("/api/v1/tokens", json={"name": "heir"}))[0] == 403
    made = a_program(app, create_token(store, "setup", Role.ADMIN)).post("/api/v1/tokens", json={"name": "heir"})
    assert (made.status_code, valid_token(store, made.json["secret"]).id) == (201, made.json["token"]["id"])


def test_others_tokens_can_be_seen_and_revoked_only_by_an_admin(app, viewer, member, admin, store):
    create_token(store, "theirs", owner="member")
    assert [each.get("/api/v1/tokens").json["total"] for each in (viewer, member, admin)] == [0, 1, 1]
    assert viewer.send("/settings/tokens/1/revoke").status_code == 404
    reader = a_program(app, create_token(store, "reader", Role.VIEWER, "member"))
    assert refusal(reader.post("/api/v1/tokens/1/revoke"))[0] == 403
    admin.send("/settings/tokens/1/revoke")
    assert [token.revoked_at is not None for token in list_tokens(store)] == [True, False]


@ON_BOTH_DATABASES
def test_a_token_shows_how_it_starts_and_when_it_was_used_and_ends_on_its_day(app, member, store):
    program = a_program(app, secret := made_on_the_page(member, name="laptop", days="30"))
    (token,) = list_tokens(store)
    assert (token.prefix, token.last_used_at, (token.expires_at - token.created_at).days) == (secret[:12], None, 30)
    assert program.get("/api/v1/me").status_code == 200
    wait_until(lambda: list_tokens(store)[0].last_used_at, "the use to be noted")
    with store.writing() as session:
        session.execute(update(TokenRow).values(expires_at=token.created_at))
    assert refusal(program.get("/api/v1/me"))[0] == 401
    assert "expired" in member.get("/settings/tokens").text
