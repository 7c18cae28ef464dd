import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.store.roles import Role
from opverify.pipeline.store.tokens import create_token
from opverify.pipeline.store.users import change_user, list_users, user_of_provider, user_with_password
from tests.support.web import ON_BOTH_DATABASES, PASSWORD, a_program, refusal, signed_in

NEW = "another long password"


@pytest.fixture
def admin_api(app, store):
    return a_program(app, create_token(store, "setup", Role.ADMIN))


@ON_BOTH_DATABASES
def test_an_admin_adds_changes_and_removes_an_account(admin_api, store):
    added = admin_api.post("/api/v1/users", json={"name": "Ada", "password": PASSWORD})
    assert (added.status_code, added.json["name"], added.json["role"]) == (201, "ada", "member")
    assert admin_api.get("/api/v1/users").json["items"] == [added.json]
    assert set(added.json) == {"name", "role", "created_at", "has_password", "stored_bytes", "waiting_results"}
    assert "already" in refusal(admin_api.post("/api/v1/users", json={"name": "ADA", "password": NEW}))[1]
    assert admin_api.patch("/api/v1/users/ada", json={"role": "viewer"}).json["role"] == "viewer"
    assert user_with_password(store, "ada", PASSWORD)
    assert admin_api.patch("/api/v1/users/ada", json={"password": NEW}).json["role"] == "viewer"
    assert user_with_password(store, "ada", NEW)
    assert admin_api.delete("/api/v1/users/ada").status_code == 204
    assert refusal(admin_api.delete("/api/v1/users/ada"))[0] == 404


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"name": "two words"}, "letters, digits"),
        ({"name": "a/b"}, "letters, digits"),
        ({"name": "Operator"}, "sign-in link"),
        ({"role": "worker"}, "not allowed"),
        ({"password": None}, "no single sign-on"),
        ({"password": "hunter2"}, "10 to 200"),
        ({"password": "hunter2" * 40}, "10 to 200"),
    ],
)
def test_a_bad_account_is_refused_without_repeating_its_password(admin_api, store, given, cause):
    status, message = refusal(admin_api.post("/api/v1/users", json={"name": "ada", "password": PASSWORD} | given))
    assert (status, cause in message, "hunter2" in message, list_users(store)) == (400, True, False, [])


def test_the_pages_do_the_same_and_keep_what_was_typed_but_the_password(app, admin, store):
    refused = admin.send("/settings/users", name="ada", role="viewer", password="hunter2").text
    assert ('value="ada"' in refused, '"viewer" selected' in refused, "hunter2" in refused) == (True, True, False)
    admin.send("/settings/users", name="ada", role="viewer", password=f" {NEW} ")
    admin.send("/settings/users/ada", role="member", password="")
    assert signed_in(app, "ada", f" {NEW} ").get("/api/v1/me").json["role"] == "member"
    admin.send("/settings/users/ada/remove")
    assert admin.get("/settings/users/ada").status_code == 404


def test_an_admin_cannot_change_or_remove_their_own_account(admin, store):
    assert admin.send("/settings/users/Admin", role="viewer").status_code == 400
    assert admin.send("/settings/users/admin", password=NEW).status_code == 400
    assert admin.send("/settings/users/admin/remove").status_code == 400
    assert user_with_password(store, "admin", PASSWORD).role is Role.ADMIN


def test_a_new_password_takes_the_old_one_and_ends_only_the_other_sessions(app, viewer, store):
    elsewhere = signed_in(app, "viewer")
    assert "is wrong" in viewer.send("/settings/password", current="guess", new=NEW, again=NEW).text
    assert "differ" in viewer.send("/settings/password", current=PASSWORD, new=NEW, again=f"{NEW}!").text
    assert viewer.send("/settings/password", current=PASSWORD, new=NEW, again=NEW).status_code == 303
    assert [browser.get("/api/v1/me").status_code for browser in (viewer, elsewhere)] == [200, 401]
    own = a_program(app, create_token(store, "laptop", Role.VIEWER, "viewer"))
    assert own.post("/api/v1/me/password", json={"current": NEW, "new": PASSWORD}).status_code == 204
    assert user_with_password(store, "viewer", PASSWORD)


def test_a_token_of_the_lab_cannot_pose_as_the_account_of_its_name(app, member, store):
    namesake = a_program(app, create_token(store, "member"))
    create_token(store, "laptop", owner="member")
    assert refusal(namesake.post("/api/v1/me/password", json={"current": PASSWORD, "new": NEW}))[0] == 400
    assert namesake.get("/api/v1/tokens").json["items"] == []


def test_neither_passwords_nor_tokens_are_kept_in_the_clear(member, token, store_settings):
    kept = b"".join(path.read_bytes() for path in store_settings.home.glob("opverify.db*"))
    assert (b"scrypt:" in kept, PASSWORD.encode() in kept, token.encode() in kept) == (True, False, False)


def test_the_providers_user_gets_the_usual_role_once_and_keeps_the_account_under_a_new_address(store):
    assert user_of_provider(store, "id 1", "Ada@example.com", Role.VIEWER).role is Role.VIEWER
    change_user(store, "ada@example.com", role=Role.MEMBER)
    again = user_of_provider(store, "id 1", "lovelace@example.com", Role.VIEWER)
    assert (again.name, again.role) == ("ada@example.com", Role.MEMBER)
    assert user_with_password(store, "ada@example.com", "") is None
    with pytest.raises(InvalidInput, match="someone else"):
        user_of_provider(store, "id 2", "ada@example.com", Role.VIEWER)
