"""A visitor to the page of `orthoneg ui`, in a real browser."""

from contextlib import contextmanager
from functools import cache, partial

from playwright.sync_api import expect

from orthoneg.generate.jobs import Verification
from orthoneg.generate.request import Request
from orthoneg.generate.verifying import open_verifier
from orthoneg.loading.options import LoadOptions
from orthoneg.loading.pipelines import open_model, resolve
from orthoneg.ui.studio import Studio

PATIENCE = 120_000  # milliseconds
expect.set_options(timeout=PATIENCE)


def demo_studio(folder):
    model = open_model(*resolve("demo", LoadOptions()), quiet=True)
    return Studio(model, Request(""), cache(partial(open_verifier, Verification(), model.preset, None)), folder)


class Visitor:
    def __init__(self, page):
        self.page, self.result = page, page.locator("#result")
        self.strength = page.get_by_role("spinbutton", name="Strength")
        self.error = self.result.get_by_role("alert")

    def field(self, label):
        return self.page.get_by_role("textbox", name=label)

    def box(self, label):
        return self.page.get_by_role("checkbox", name=label)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def fill(self, **texts):
        for name, text in texts.items():
            (self.strength if name == "strength" else self.field(name.replace("_", " "))).fill(str(text))

    def choose(self, method):
        self.page.get_by_label("Method").click()
        self.page.get_by_role("option", name=method).click()

    @contextmanager
    def new_result(self):
        """Waits for the result of what the block does."""
        before = self.page.evaluate("document.querySelector('#result section')?.dataset.name")
        yield
        expect(self.result.locator(f"section:not([data-name='{before}'])")).to_be_attached()
        expect(self.button("Draw")).to_be_enabled()

    def press(self, name="Draw", **texts):
        """Returns the text of the result."""
        self.fill(**texts)
        with self.new_result():
            self.button(name).click()
        return self.result.inner_text()

    def labels(self):
        return self.result.locator("figcaption b").all_inner_texts()

    def download(self, path, kind="guided", index=0):
        with self.page.expect_download() as event:
            self.result.locator(f".{kind}").nth(index).get_by_text("Download").click()
        event.value.save_as(path)
        return path


@contextmanager
def visiting(browser, url, width=1400, height=1000, **options):
    """The page may raise no error in the browser, and ask no other server for anything."""
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    page.set_default_timeout(PATIENCE)
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(url)
    expect(page.locator("#result .empty")).to_be_attached()
    yield Visitor(page)
    page.close()
    assert not errors
    assert not [address for address in requested if not address.startswith((url, "data:", "blob:"))]
