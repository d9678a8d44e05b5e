# This folder has no __init__.py: as a package on the path, it would hide the standard library's `html`.
import pytest

from benchmarks.browser import chromium, lacking


@pytest.fixture(scope="module")
def browser():
    if reason := lacking():
        pytest.skip(reason)
    with chromium() as launched:
        yield launched


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page's text. The test fails if a page asks for anything, breaks its policy, or has an error."""
    context, faults = browser.new_context(offline=True), []

    def open_page(text, width=1280, scheme="light"):
        (file := tmp_path / f"page{len(context.pages)}.html").write_text(text, encoding="ascii")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        page.on("request", lambda request: request.url.startswith(file.as_uri()) or faults.append(request.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.goto(file.as_uri())
        return page

    yield open_page
    context.close()
    assert not faults
