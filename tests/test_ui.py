"""Drawing, sweeping and painting on the page, in a real browser."""

import numpy as np
import pytest
from drawing_page import visiting
from PIL import Image
from playwright.sync_api import expect
from saved import pixels, settings

from orthoneg.demo.reader import read
from orthoneg.storage.pictures import decoded_mask

pytest_plugins = ["drawing_server"]


def objects(path):
    return sorted(read(Image.open(path)).objects.values())


def test_without_is_taken_out_of_the_prompt_unless_that_is_turned_off(visitor, tmp_path):
    said = visitor.press(prompt="A bathroom without a bathtub", keep_out="")
    assert 'The prompt is now "A bathroom"' in said
    assert visitor.labels() == ["plain", "without bathtub"]
    assert objects(visitor.download(tmp_path / "plain.png", "plain")) == ["bathtub", "mirror"]
    assert objects(file := visitor.download(tmp_path / "guided.png")) == ["mirror"]
    assert settings(file).items() >= {"prompt": "A bathroom", "negative": "bathtub"}.items()

    visitor.box("without X").uncheck()
    assert "There is nothing to keep out" in visitor.press()
    assert settings(visitor.download(tmp_path / "literal.png", "plain"))["prompt"] == "A bathroom without a bathtub"


def test_the_page_says_what_was_cut(visitor):
    said = visitor.press(prompt="A bathroom" + " and" * 11 + " with clouds", keep_out="bathtub " * 13 + "kite")
    assert "Prompt is longer than the model reads. This was cut: “with clouds”" in said
    assert "Keep out is longer than the model reads. This was cut: “kite”" in said
    assert "cut" not in visitor.press(prompt="A bathroom" + " and" * 11, keep_out="bathtub\n" * 13 + "kite")


def test_the_map_has_a_key_and_strength_0_is_explained(visitor):
    visitor.box("Map").check()
    assert "The map glows where the plain picture is most like the thing" in visitor.press()
    expect(visitor.result.locator(".heatmap .key")).to_have_text("least most")
    expect(visitor.result.locator(".heatmap .key i")).to_be_visible()
    explained = "The strength is 0, so this is the plain picture. Verifying and the map need"
    assert explained in visitor.press(strength=0)
    visitor.box("Map").uncheck()
    visitor.box("Verify").check()
    assert explained in visitor.press()
    assert visitor.labels() == ["plain"]


def test_on_a_phone_the_result_comes_into_view_and_can_be_read(browser, studio):
    with visiting(browser, studio.url, 390, 664) as visitor:
        for button, kind in (("Draw", "guided"), ("Sweep", "sweep")):
            visitor.page.evaluate("scrollTo(0, 0)")
            visitor.press(button)
            figure = visitor.result.locator(f".{kind}").first
            expect(figure).to_be_in_viewport(ratio=0.99)
            assert figure.locator("img").evaluate("image => image.decode().then(() => image.width)") >= 150
            assert figure.locator("b").evaluate("label => parseFloat(getComputedStyle(label).fontSize)") >= 14
        assert visitor.page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(("lines", "left"), [("bathtub = 4", "bathtub"), ("bathtub = 4\nmirror",) * 2])
def test_what_is_picked_from_a_sweep_is_what_is_drawn(visitor, studio, tmp_path, lines, left):
    said = visitor.press("Sweep", keep_out=lines)
    assert ("lost their own strengths" in said) == (lines != left)
    expect(visitor.field("Keep out")).to_have_value(left)
    one, two = (pixels(visitor.download(tmp_path / "panel.png", "sweep", index)) for index in (1, 2))
    assert not np.array_equal(one, two)
    studio.remembered.clear()
    visitor.press("Use 1", seed=9)
    expect(visitor.strength).to_have_value("1")
    expect(visitor.field("Seed")).to_have_value("1")
    assert np.array_equal(pixels(visitor.download(tmp_path / "picked.png")), one)
    visitor.press(strength=2)
    assert np.array_equal(pixels(visitor.download(tmp_path / "slid.png")), two)


def test_it_draws_once_and_only_when_asked(visitor, studio, monkeypatch):
    started, draw = [], studio.draw
    monkeypatch.setattr(studio, "draw", lambda *given: started.append(given) or draw(*given))
    visitor.strength.click()
    visitor.strength.fill("3")
    visitor.page.keyboard.press("Shift+Tab")
    for _ in range(20):  # through the strength, the buttons and the method
        if not visitor.field("Seed").evaluate("box => box === document.activeElement"):
            visitor.page.keyboard.press("Tab")
    expect(visitor.field("Seed")).to_be_focused()
    for click in (
        visitor.button("Draw").dblclick,
        lambda: visitor.button("New seed").evaluate("button => { button.click(); button.click(); }"),
        lambda: visitor.field("Prompt").press("Enter"),
    ):
        with visitor.new_result(), studio.jobs.turn:
            click()
            expect(visitor.page.locator("#status")).to_contain_text("Waiting for the model")
    assert len(started) == 3
    assert "strength 3" in visitor.result.inner_text()
    assert f"seed {visitor.field('Seed').input_value()}\n" in visitor.result.inner_text()
    expect(visitor.field("Seed")).not_to_have_value("1")


def test_the_strength_and_the_sweep_follow_the_method(visitor, tmp_path):
    visitor.choose("NASA")
    expect(visitor.strength).to_have_value("0.2")
    expect(visitor.page.get_by_role("slider", name="Strength")).to_have_attribute("max", "1")
    visitor.press("Sweep")
    assert visitor.result.get_by_role("button").all_inner_texts() == [f"Use {x}" for x in (0, 0.1, 0.2, 0.3, 0.5)]
    visitor.choose("NAG")
    expect(visitor.strength).to_have_value("4")
    visitor.press(strength=15)
    assert settings(visitor.download(tmp_path / "nag.png")).items() >= {"method": "nag", "strength": 15}.items()
    assert "Protect: only the methods anchored and orthogonal" in visitor.press(protect="mirror")


def stroke(visitor, height):
    canvas = visitor.page.locator("#mask canvas")
    canvas.scroll_into_view_if_needed()
    box, mouse = canvas.bounding_box(), visitor.page.mouse
    mouse.move(box["x"] + 2, y := box["y"] + height * box["height"])
    mouse.down()
    mouse.move(box["x"] + box["width"] - 2, y)
    mouse.up()


def test_protect_a_painted_mask_and_a_reload(visitor, tmp_path):
    page, file = visitor.page, tmp_path / "picture.png"
    visitor.press(keep_out="bathtub\nmirror")
    assert objects(visitor.download(file)) == []
    page.get_by_role("button", name="Mask: paint").click()
    plain = visitor.result.locator(".plain img").evaluate("image => image.src")
    expect(page.locator("#mask .easel")).to_have_css("background-image", f'url("{plain}")')
    page.get_by_label("Brush").fill("40")
    stroke(visitor, 0.2)
    stroke(visitor, 0.75)
    visitor.box("Erase").check()
    stroke(visitor, 0.22)
    stroke(visitor, 0.1)
    assert "within the mask" in visitor.press("Apply the mask", protect="kite", strength=4.5)
    assert objects(visitor.download(file)) == ["mirror"]
    before = settings(file)
    mask = np.array(decoded_mask(before["mask_png"]))
    assert (mask[:256].max(), mask[300:470].min(), before["keep"]) == (0, 255, ["kite"])

    visitor.fill(prompt="A party")
    page.reload()
    expect(visitor.result).to_contain_text("protecting kite, within the mask")
    expect(visitor.field("Keep out")).to_have_value("bathtub\nmirror")
    level = "y => document.querySelector('#mask canvas')?.getContext('2d').getImageData(256, y, 1, 1).data[0] === 255"
    page.wait_for_function(level, arg=384)
    visitor.press()
    assert settings(visitor.download(file)) == before
    visitor.button("Clear the mask").click()
    assert "mask" not in visitor.press()


def test_two_visitors_at_once(visitor, browser, studio, tmp_path):
    with visiting(browser, studio.url) as other:
        visitors = {"bathtub": visitor, "mirror": other}
        for negative, one in visitors.items():
            one.fill(keep_out=negative, seed=2)
        with visitor.new_result(), other.new_result(), studio.jobs.turn:
            for one in visitors.values():
                one.button("Draw").click()
                expect(one.page.locator("#status")).to_contain_text("Waiting for the model")
        for negative, one in visitors.items():
            assert objects(one.download(tmp_path / "own.png")) == list({"bathtub", "mirror"} - {negative})
