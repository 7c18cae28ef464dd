from io import BytesIO
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.targets import parse_target
from opverify.pipeline.store.uploads import Upload, locate_upload, save_upload


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.text(st.sampled_from("ab./\\:,= \n\0é\udc80模"), max_size=300))
@example("..")
@example("模" * 300)
@example("a, b=c.npz")
def test_any_file_name_gives_a_reference_that_a_suite_can_use(store, name):
    upload = save_upload(store, BytesIO(b"content"), name, "ci")
    as_an_option = parse_target(f"recorded:outputs={upload.reference}").options["outputs"]
    assert Upload.parse(locate_upload(store, Path(as_an_option))) == upload
    assert Path(upload.name).parts == (upload.name,)
    assert upload.name != ".."
    assert len(upload.name.encode()) < 256


@pytest.mark.parametrize("name", ["net v2.keras", "models/net v2.keras", r"C:\Users\me\net v2.keras"])
def test_an_upload_keeps_its_name_without_its_folders(store, name):
    assert save_upload(store, BytesIO(b"content"), name, "ci").name == "net v2.keras"


def test_an_artifact_that_nobody_uploaded_cannot_be_named(store):
    digest = store.artifacts.put(BytesIO(b"content")).digest
    with pytest.raises(InvalidInput, match="has no upload"):
        locate_upload(store, Path(f"upload:{digest}/model.pb"))
