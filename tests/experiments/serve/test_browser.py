"""The page, in Chromium, as someone with no terminal uses it."""

import threading
from dataclasses import replace

import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

from anomexpert import Predictor
from anomexpert.files.storage import read_table
from anomexpert_experiments.serve import records, worklist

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
    page.goto(server.link)
    if way == "drop":
        drop(page, [folder])
    else:
        with page.expect_file_chooser() as chooser:
            page.click(f"[data-opens={way}]")
        chooser.value.set_files(folder if way == "folder" else sorted(folder.iterdir()))
    page.locator("#uploads a").click()
    (case,) = predicted(folder)
    expect(page.locator(".answer")).to_have_text(case["predicted"])
    expect(page.locator(".classes")).to_contain_text(f"{case['calibrated']['spot']:.1%}")
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") >= 5
    page.get_by_role("link", name="All cases").first.click()
    expect(page.locator(".exams a")).to_contain_text(
        "0.png and 4 more" if way == "files" else "secret03"
    )
    assert all(address.startswith((server.url, "data:")) for address in addresses)


def test_a_hidden_map_stays_hidden_under_the_servers_policy(
    serve, page, scan, referring, monkeypatch
):
    def with_maps(shown, _):
        return {image: replace(s, heat=PIL.Image.new("RGBA", (8, 8))) for image, s in shown.items()}

    monkeypatch.setattr("anomexpert.explain.case_pages.with_heat_maps", with_maps)
    referring("")
    server = serve()
    for number in range(2):
        server.upload(scan(number))
    for number, is_shown in enumerate((True, False)):
        page.goto(server.link)
        page.locator(".exams a").nth(number).click()
        expect(page.locator(".heat").first).to_be_visible(visible=is_shown)
        page.get_by_label("Show heat maps").uncheck()


def test_the_list_updates_itself_with_referred_exams_first(serve, page, scan, referring, tmp_path):
    server = serve()
    page.goto(server.link)
    expect(page.locator("#exams")).to_contain_text("No exam has arrived")
    for number, reason in enumerate(["unfamiliar"] * 3 + [""]):
        referring(reason)
        server.upload(scan(number, PatientID="W" * 64))
    headings = ["To refer: 3 exams", "Not referred: 1 exam", "The server"]
    expect(page.locator("h2")).to_have_text(headings, timeout=PATIENCE)
    expect(page.locator("#drift")).to_contain_text("3 of the latest 4")
    for width in (390, 1366):
        page.set_viewport_size({"width": width, "height": 768})
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    # The End key scrolls gradually, and would go on after the page has turned to the refusal.
    page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
    (tmp_path / "<b>.png").write_text("no picture")
    drop(page, [tmp_path / "<b>.png"])
    refusal = page.locator("#uploads .bad")
    expect(refusal).to_contain_text("'<b>.png' cannot be read", timeout=PATIENCE)
    expect(refusal).to_be_in_viewport()
    serve()  # On another port.
    expect(page.locator("#offline")).to_be_visible(timeout=PATIENCE)


def test_an_abnormal_exam_stands_first_and_looks_different(serve, page, scan, monkeypatch):
    answers, predict = ["spot", "clear"], Predictor.predict

    def in_turn(self, cases):
        return [replace(predict(self, cases)[0], predicted=answers.pop(0), refer="")]

    monkeypatch.setattr(Predictor, "predict", in_turn)
    monkeypatch.setattr(worklist, "_HARMLESS", ("clear",))
    server = serve()
    for number in (1, 2):
        server.upload(scan(number))
    page.goto(server.link)
    expect(page.locator("#purpose")).to_contain_text("these classes: clear, spot")
    expect(page.locator(".said")).to_have_text(["spot", "clear"])
    colours = "rows => rows.map(row => getComputedStyle(row).backgroundColor)"
    assert len(set(page.locator(".exams li").evaluate_all(colours))) == 2


def test_exams_can_be_dropped_while_another_is_read(serve, page, exams, monkeypatch):
    go_on, predict = threading.Event(), Predictor.predict
    monkeypatch.setattr(Predictor, "predict", lambda *given: go_on.wait(60) and predict(*given))
    server = serve()
    page.goto(server.link)
    drop(page, [exams.parent / "secret00"])
    expect(page.locator("#uploads")).to_contain_text("is reading", timeout=PATIENCE)
    drop(page, [exams.parent / "secret01", exams.parent / "secret02"])
    expect(page.locator("#uploads li")).to_have_count(2)
    go_on.set()
    expect(page.locator("#uploads a")).to_have_count(3, timeout=PATIENCE)
    assert server.settled()["images"].to_dict() == {f"secret0{n}": str(n + 2) for n in range(3)}


def tab_to(page, text):
    """Press Tab until the element with this text, or in this label, has the focus."""
    name = "(document.activeElement.closest('label') ?? document.activeElement).innerText"
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate(name).strip() == text:
            return
    pytest.fail(f"The keyboard does not reach {text!r}.")


def open_by_keyboard(page, words):
    page.keyboard.press("/")
    page.keyboard.type(words)
    page.keyboard.press("Enter")
    expect(page.locator(".exams a").first).to_be_focused(timeout=PATIENCE)
    page.keyboard.press("Enter")
    page.wait_for_url("**/cases/*.html")


def test_among_200_exams_one_is_corrected_and_one_withdrawn_by_keyboard(
    serve, page, scan, aged, expected
):
    server, files = serve(model=aged), scan(3, PatientName="Müller^Anna")
    server.upload(files, {"age": 21})
    server.upload(scan(4, PatientName="Wrong^Room"), {"age": 22})
    (_, exam), _ = records.read_exams(server.out)
    for number in range(198):  # Later exams, which push those two off the end of the list.
        sent = exam.sent | {"PatientName": f"Other^{number}", "PatientID": f"X{number}"}
        result = replace(exam.result, row=exam.result.row | {"case": f"x{number}"})
        later = {"key": f"{number:016x}", "case": f"x{number}", "opened": exam.opened + 99 + number}
        records.write_exam(server.out, replace(exam, sent=sent, result=result, **later))
    server = serve(model=aged)
    page.goto(server.link)
    expect(page.locator("#state")).to_contain_text("200 with a result")

    open_by_keyboard(page, "muller")
    expect(page.locator("h1")).to_have_text("Müller, Anna Patient MRN3 · Accession A3 · 2026-01-02")
    tab_to(page, "Correct this exam")
    page.keyboard.press("Enter")
    tab_to(page, "age")
    page.keyboard.type("31")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("replaces result 1", timeout=PATIENCE)
    for width in (390, 1366):
        page.set_viewport_size({"width": width, "height": 768})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    tab_to(page, "Mark as read")
    page.keyboard.press("Enter")

    # Back in the list, the focus is on that exam, and stays there when the list changes.
    expect(page.locator(".read a")).to_be_focused(timeout=PATIENCE)
    server.upload(scan(5), {"age": 30})
    expect(page.locator("#state")).to_contain_text("201 with a result", timeout=PATIENCE)
    expect(page.locator(".read a")).to_be_focused()

    open_by_keyboard(page, "room 2026-01-02")
    tab_to(page, "Withdraw")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("Withdrawn on", timeout=PATIENCE)
    table = server.settled()
    assert (len(table), "1.2.3.4" in table.index) == (200, False)
    assert float(table.loc["1.2.3.3", "p_spot"]) == expected(files, aged, age=31)
    assert read_table(server.out / "withdrawn.csv")["patient"].tolist() == ["MRN4"]
