"""A PNG that is dropped on the page fills the form."""

import base64

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from saved import copy_with, pixels, settings

from orthoneg import OrthonegError
from orthoneg.ui import dropped
from orthoneg.ui.dropped import fill_form
from orthoneg.ui.jobs import Job

pytest_plugins = ["drawing_server"]

BATHROOM = ("generate", "A bathroom", "-m", "demo", "--seed", 1, "--steps", 4, "-o", "a.png")
MARKUP = "<img src=x onerror=alert(1)>{{7*7}}${7*7}`"
DROP = """([name, content]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(atob(content), letter => letter.charCodeAt(0))], name));
    document.querySelector("textarea").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def content(path):
    return base64.b64encode(path.read_bytes()).decode()


def drop(visitor, path, name=None):
    with visitor.new_result():
        visitor.page.evaluate(DROP, [name or path.name, content(path)])
    return visitor.result.inner_text()


def pick(visitor, path):
    with visitor.new_result():
        with visitor.page.expect_file_chooser() as chooser:
            visitor.page.get_by_role("button", name="Open a PNG").press("Enter")
        chooser.value.set_files(path)
    return visitor.result.inner_text()


def edited(path, **changes):
    return copy_with(path, path.with_name("edited.png"), **changes)


def test_a_dropped_picture_is_drawn_again_pixel_for_pixel(visitor, cli, tmp_path):
    Image.linear_gradient("L").resize((700, 300)).save("lower.png")
    options = ("--literal", "-n", "bathtub", "-s", 13.125, "--method", "orthogonal", "--keep", "mirror", "--exact")
    options += ("--mask", "lower.png", "--seed", 2**63 - 1, "--steps", 7, "--start-step", 1, "--end-step", 5)
    assert cli("generate", "A bathroom without a kite", "-m", "demo", *options, "-o", "a.png").status == 0
    assert "Draw gives the same picture" in drop(visitor, original := tmp_path / "a.png")
    expect(visitor.field("Steps")).to_have_value("7")
    expect(visitor.page.locator("#mask canvas")).to_be_visible()
    expect(visitor.box("without X")).not_to_be_checked()
    visitor.press()
    again = visitor.download(tmp_path / "again.png")
    assert settings(again) == settings(original) | {"mask": "painted"}
    assert np.array_equal(pixels(again), pixels(original))

    cli("generate", "A party", "-m", "demo", "-n", "cake", "-s", 0.5, "-n", "balloons", "-s", 3, "-o", "b.png")
    assert "Draw gives the same picture" in pick(visitor, tmp_path / "b.png")
    visitor.press()
    assert settings(visitor.download(again)) == settings("b.png")
    assert np.array_equal(pixels(again), pixels("b.png"))


def test_what_differs_is_named_text_stays_text_and_other_files_are_refused(visitor, studio, cli, tmp_path):
    cli(*BATHROOM, "-n", "bathtub")
    said = drop(visitor, edited(tmp_path / "a.png", model=MARKUP, prompt=MARKUP, size=[512, 512]), MARKUP)
    assert f"The form has the settings of {MARKUP}. These things differ here" in said
    assert f"The model was {MARKUP}, and here is demo." in said
    assert "Size is left at its default" in said
    expect(visitor.field("Prompt")).to_have_value(MARKUP)
    assert visitor.result.locator("img").count() == 0

    Image.new("RGB", (8, 8)).save("bare.png")
    Image.new("RGB", (8, 8)).save("photo.jpg")
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:30])
    with open("large.png", "wb") as file:
        file.truncate(dropped.MAX_MEGABYTES * 10**6 + 1)
    reasons = {
        "bare.png": "The file bare.png has no orthoneg settings",
        "photo.jpg": "The file photo.jpg is not a PNG",
        "cut.png": "Cannot read the file cut.png",
        "large.png": "The file large.png is larger than 50 MB",
    }
    for name, reason in reasons.items():
        pick(visitor, tmp_path / name)
        assert visitor.error.inner_text().startswith(reason)
    expect(visitor.field("Prompt")).to_have_value(MARKUP)


@pytest.mark.parametrize(
    "options",
    [(), ("-n", "bathtub", "--method", "cfg"), ("-n", "bathtub; mirror"), ("-n", "kite", "-s", 0)],
)
def test_other_pictures_come_back_too(studio, cli, tmp_path, options):
    assert cli(*BATHROOM, *options).status == 0
    result = fill_form(studio, "a.png", content(tmp_path / "a.png"))
    assert result.notes == ["The form has the settings of a.png. Draw gives the same picture."]
    assert np.array_equal(pixels(studio.draw(result.form, Job()).panels[-1].path), pixels("a.png"))


def test_what_the_page_cannot_draw_is_named(studio, cli, tmp_path, monkeypatch):
    cli(*BATHROOM, "-n", "bathtub")
    (tmp_path / "code.py").write_text("open('ran', 'w')")
    for changes, said in [
        ({"method": "code.py"}, "the method code.py, which the page does not offer"),
        ({"method": "nag@mix=0.5"}, "the method nag@mix=0.5, which the page does not offer"),
        ({"image": "start.png", "denoise": 0.5}, "It started from the picture start.png"),
        ({"strength": None, "strengths": [0, 1]}, "It is a sweep"),
        ({"mask": "old.png"}, "It does not hold its mask, old.png"),
        ({"negative": "bathtub\nmirror"}, "The form reads its texts in another way"),
        ({"negative": "dragon"}, "does not know the word 'dragon'"),
        ({"text_length": 77}, "The text length was 77"),
        ({"versions": {"torch": "1.0"}}, "The version of torch was 1.0"),
    ]:
        result = fill_form(studio, "a.png", content(edited(tmp_path / "a.png", **changes)))
        assert (result.form.method, len(result.notes)) == ("anchored", 2)
        assert said in result.notes[1]
    assert not (tmp_path / "ran").exists()
    with pytest.raises(OrthonegError, match="mask in the picture's settings is damaged"):
        fill_form(studio, "a.png", content(edited(tmp_path / "a.png", mask_png="AAAA")))
    monkeypatch.setattr(dropped, "MAX_MEGABYTES", 0)
    with pytest.raises(OrthonegError, match="larger than 0 MB"):
        fill_form(studio, "a.png", content(tmp_path / "a.png"))
