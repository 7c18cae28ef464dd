"""Draw the README's picture, after `make demo`: python -m scripts.demo_picture MENDED.mnn"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from opverify.pipeline.core.settings import Settings
from opverify.pipeline.run.cargo import order_for
from opverify.pipeline.run.plan import beside, plan_suite
from opverify.pipeline.run.stages import convert, declare, prepare
from opverify.pipeline.run.verify import Verifier
from opverify.pipeline.spec.suites import Suite
from opverify.pipeline.targets.registry import build_target

ROOT = Path(__file__).parents[1]
SIDE, MARGIN, WRONG = 240, 20, (214, 40, 40)


def masks(mended: Path) -> list[np.ndarray]:
    """TensorFlow's, MNN's and the mended file's, for a picture of a disc."""
    rows, columns = np.mgrid[:30, :30]
    np.save("disc.npy", np.repeat(np.hypot(rows - 15, columns - 13)[None, :, :, None] < 10, 3, 3).astype("float32"))
    case = {"model": ROOT / "examples/demo/segmenter.keras", "inputs": "disc.npy"}
    suite = Suite.model_validate({"cases": [case], "targets": ["mnn", f"mnn:model={mended}"]})
    (job,), found = plan_suite(suite, locate=beside(Path.cwd()), default_targets=()).jobs, []
    with Verifier(Settings(home=Path("home")), slots=1) as verifier:
        (station,) = verifier.stations
        for target in map(build_target, job.targets):
            (variant,) = prepare(station, job, declare(station, job, target)).variants
            order = order_for(job, variant, convert(station, job, target, variant)[0])
            found.append(station.executor(target)(order)[0].outputs[0]["mask"])
    return [each[0, :, :, 0] for each in (variant.draws[0].expected["mask"], *found)]


def drawn(right: np.ndarray, *others: np.ndarray) -> Image.Image:
    page = Image.new("RGB", (3 * SIDE + 4 * MARGIN, SIDE + 3 * MARGIN), "white")
    for place, (name, mask) in enumerate(zip(("TensorFlow", "MNN", "MNN, mended"), (right, *others), strict=True)):
        pixels = np.repeat(np.interp(mask, (right.min(), right.max()), (40, 235))[..., None], 3, 2)
        pixels[is_wrong := np.abs(mask - right) > 1e-4] = WRONG
        left = MARGIN + place * (SIDE + MARGIN)
        page.paste(Image.fromarray(pixels.astype("uint8")).resize((SIDE, SIDE), Image.NEAREST), (left, 2 * MARGIN))
        label = f"{name}: {is_wrong.sum()} wrong pixels" if place else name
        ImageDraw.Draw(page).text((left, MARGIN * 0.7), label, "black", ImageFont.load_default(16))
    return page


if __name__ == "__main__":
    file = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        drawn(*masks(file)).save(ROOT / "docs/images/mended.png", optimize=True)
