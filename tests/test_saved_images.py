import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from aigibench import UserError, detect, evaluate, query
from aigibench.data.decode import Preprocess
from aigibench.entries.detector import Detector
from toys import Linear, encoded, images, linear_file, noise, write, write_folder


def in_new_process(*words):
    command = [sys.executable, "-m", "aigibench", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def test_saved_images_get_their_stored_verdicts_in_a_new_process():
    """FAB stops just past the boundary, so rounding to 8 bits undoes some of its results."""
    entry = ["--model", linear_file(), "--dataset", write_folder("images", 24)]
    result = evaluate(
        entry[1], dataset=entry[3], protocol="quick", attacks="fab,worst_case", save_images="saved"
    )
    folder = Path("saved", result.run_id)
    stored = {row.position: row for row in result.rows if row.attack == "fab"}
    assert any(row.correct != row.correct_8bit for row in stored.values())

    answers = in_new_process("detect", folder / "fab", "--model", entry[1])
    again = {int(Path(a["path"]).stem): (a["logit"] > 0) == ("fake" in a["path"]) for a in answers}
    assert again == {position: row.correct_8bit for position, row in stored.items()}

    in_new_process("eval", *entry, "--protocol", "quick", "--challenge", folder / "fab")
    exact = query("SELECT position, correct FROM images WHERE attack LIKE 'challenge-%'")
    assert dict(exact.values) == {position: row.correct for position, row in stored.items()}
    assert len(list(folder.glob("worst_case/*/*.npy"))) == 24
    assert Image.open(folder / "worst_case.png").height > 1000


def test_a_finished_run_can_still_save_its_images():
    settings = {"dataset": images(8), "attacks": "pgd,worst_case", "protocol": "quick"}
    first = evaluate(Linear(), **settings)
    rows = len(query("FROM stored_images"))
    assert evaluate(Linear(), **settings, save_images="saved").accuracy == first.accuracy
    assert len(query("FROM stored_images")) == rows
    for row in (row for row in first.rows if row.attack in ("pgd", "worst_case")):
        (path,) = Path("saved").glob(f"*/{row.attack}/*/{row.position:04}.npy")
        assert np.abs(np.load(path) - images(8)[0][row.position].numpy()).max() == row.linf


def test_a_saved_image_is_not_resized_a_second_time():
    for i in range(4):
        write(f"photos/{('real', 'fake')[i % 2]}/{i}.png", encoded(noise(i, 20, 30)))
    model = Detector(Linear(), "resizing", Preprocess(resize=10, crop=8))
    result = evaluate(model, dataset="photos", attacks="clean", save_images="saved")
    again = {
        int(Path(a["path"]).stem): a["logit"] for a in detect(f"saved/{result.run_id}/clean", model)
    }
    assert again == pytest.approx({row.position: row.score for row in result.rows}, abs=1e-4)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"cat.png": encoded(noise(0))}, "named after an image's position"),
        ({"8.png": encoded(noise(0))}, "beyond the run's 8 images"),
        ({"a/1.png": encoded(noise(0)), "b/01.png": encoded(noise(1))}, "for one image"),
        ({"1.png": encoded(noise(0, 9, 8))}, r"\(3, 9, 8\), not floats \(3, 8, 8\)"),
        ({"1.npy": b"<html>"}, "Cannot read"),
        ({"1.npy": np.full((3, 8, 8), 255.0)}, r"outside \[0,1\]"),
        ({"1.npy": np.full((3, 8, 8), np.nan)}, r"outside \[0,1\]"),
        ({"notes.txt": b""}, "holds no .npy or .png"),
    ],
)
def test_a_bad_challenge_is_refused_before_any_work(files, message):
    for name, content in files.items():
        path = write(Path("mine", name), content if isinstance(content, bytes) else b"")
        if not isinstance(content, bytes):
            np.save(path, content)
    with pytest.raises(UserError, match=message):
        evaluate(Linear(), dataset=images(8), challenge="mine")
    assert not Path("aigibench-results").exists()
