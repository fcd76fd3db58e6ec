"""The page, in Chromium, as someone with no terminal uses it."""

import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.slow
PATIENCE = 30_000


@pytest.fixture
def page(program):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        yield browser.new_page()
        browser.close()


def drop(page, paths):
    """A real drag from the desktop, which alone gives the page a folder to list."""
    session, data = page.context.new_cdp_session(page), {"items": [], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        event = {"type": kind, "x": 200, "y": 200, "data": data | {"files": list(map(str, paths))}}
        session.send("Input.dispatchDragEvent", event)


@pytest.mark.parametrize("way", ["files", "folder", "drop"])
def test_an_upload_leads_to_its_answer(serve, page, exams, predicted, referring, way):
    referring("")
    server, folder, addresses = serve(), exams.parent / "secret03", []
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(server.url)
    if way == "drop":
        drop(page, [folder])
    else:
        with page.expect_file_chooser() as chooser:
            page.click(f"[data-opens={way}]")
        chooser.value.set_files(folder if way == "folder" else sorted(folder.iterdir()))
    page.wait_for_url("**/cases/*.html")
    (case,) = predicted(folder)
    expect(page.locator(".answer")).to_have_text(case["predicted"])
    expect(page.locator(".classes")).to_contain_text(f"{case['calibrated']['spot']:.1%}")
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") >= 5
    page.get_by_role("link", name="All cases").first.click()
    expect(page.locator(".exams a")).to_contain_text("upload-" if way == "files" else "secret03")
    assert all(address.startswith((server.url, "data:")) for address in addresses)


def test_the_list_updates_itself_with_referred_exams_first(serve, page, scan, referring, tmp_path):
    server = serve()
    page.goto(server.url)
    expect(page.locator("#exams")).to_contain_text("No exam has arrived")
    for number, reason in enumerate(["unfamiliar"] * 3 + [""]):
        referring(reason)
        server.upload(scan(number, PatientID="W" * 64))
    headings = ["To refer: 3 exams", "Not referred: 1 exam"]
    expect(page.locator("h2")).to_have_text(headings, timeout=PATIENCE)
    expect(page.locator("#drift")).to_contain_text("3 of the latest 4")
    for width in (390, 1366):
        page.set_viewport_size({"width": width, "height": 768})
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    (tmp_path / "<b>.png").write_text("no picture")
    drop(page, [tmp_path / "<b>.png"])
    expect(page.locator("#message")).to_contain_text("<b>.png: it is damaged", timeout=PATIENCE)
    serve()  # On another port.
    expect(page.locator("#offline")).to_be_visible(timeout=PATIENCE)
