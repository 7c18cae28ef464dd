"""A real browser, by way of real Redis, a real Celery worker and PostgreSQL."""

import shutil

import numpy as np
from playwright.sync_api import expect

from opverify.pipeline.targets.registry import RUNTIMES
from tests.support.lab import running_lab
from tests.support.models import small_cnn

PATIENCE_MS = 300_000


def test_a_model_is_uploaded_and_its_verdicts_arrive(page, tmp_path, postgresql, redis_server):
    model = small_cnn()
    model.export(tmp_path / "saved" / "cnn", verbose=False)
    archive = shutil.make_archive(tmp_path / "cnn", "zip", tmp_path / "saved")
    images = np.random.default_rng(0).uniform(-1, 1, (1, *model.input_shape[1:])).astype("float32")
    np.savez(tmp_path / "images.npz", image=images)

    with running_lab(tmp_path, database_url=postgresql.new_database(), broker_url=redis_server.url) as lab:
        lab.serve()
        page.goto(lab.url)
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        page.goto(lab.sign_in_link)
        page.get_by_role("main").get_by_role("link", name="Verify a model").click()

        page.get_by_label("Model", exact=True).set_input_files(archive)
        page.get_by_label("Input data").set_input_files(tmp_path / "images.npz")
        page.get_by_label("Input shapes").fill("image:1,big")
        page.get_by_role("button", name="Verify").click()
        expect(page.get_by_role("alert")).to_contain_text('"big" is not a size')
        expect(page.get_by_label("Input shapes")).to_have_value("image:1,big")
        page.get_by_label("Input shapes").fill("")
        page.get_by_role("button", name="Verify").click()  # the files need not be chosen again

        expect(page.get_by_text("Waiting for a worker")).to_be_visible()
        page.evaluate("window.neverReloaded = true")
        worker = lab.worker()
        results = page.locator(".result")
        results.first.locator("summary").click(timeout=PATIENCE_MS)
        expect(page.locator("#progress")).to_contain_text("finished", timeout=PATIENCE_MS)

        assert page.evaluate("window.neverReloaded")
        assert results.locator(".subject strong").all_inner_texts() == list(RUNTIMES)
        assert results.locator("summary .verdict").all_inner_texts() == ["✓pass"] * len(RUNTIMES)
        opened = page.locator(".result[open]")  # it has stayed open while the others arrived
        expect(opened).to_contain_text("Versions")
        expect(opened).to_contain_text("images.npz")
        assert "Took a batch to verify" in worker.output

        page.get_by_role("link", name="Runs").click()
        expect(page.get_by_role("row", name="cnn")).to_contain_text("5 pass")
