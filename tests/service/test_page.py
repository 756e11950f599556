import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from sentbank import api
from tests import banks
from tests.service.support import TOKEN, local_server

MARKUP = '<img src=x onerror="document.title=1"> the <b>cat</b> <script>document.title=2</script>'
FORMULA = '=HYPERLINK("x","the cat and the dog")'
SOURCE = "<img src=y>.txt"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The page is tested in Chromium, which is not on PATH.")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        # Chromium has errands of its own on the internet. With no name to resolve, it runs none.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=chromium, args=arguments)


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("button", name=name).click()
    return Path(started.value.path()).read_text("utf-8-sig")


def test_unlock_search_filter_and_download(browser, bank):
    banks.add(bank, bank.parent / SOURCE, [MARKUP, FORMULA])
    banks.index(bank)
    assert {MARKUP, FORMULA} <= set(api.export(bank)["text"].to_pylist())
    page, requested, errors = browser.new_page(), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
    texts = page.locator("#results .text")
    with local_server(bank, token=TOKEN) as server:
        page.goto(server.url)
        page.get_by_label("Token").fill("not-the-token")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not this server's")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#about")).to_contain_text("3,002 sentences")

        page.get_by_label("Sentence").fill("the rain in the city")
        page.keyboard.press("Enter")
        found = server.found("the rain in the city")
        expect(texts).to_have_text([row["text"] for row in found])
        assert float(page.locator("#results .score").first.inner_text()) == pytest.approx(found[0]["score"], abs=1e-3)
        with page.expect_response(lambda response: '"distinct":true' in (response.request.post_data or "")) as reply:
            page.get_by_label("Hide near-duplicates").check()
        assert reply.value.ok
        page.get_by_label("Hide near-duplicates").uncheck()
        expect(page.get_by_role("status")).to_contain_text("10 neighbours")
        page.get_by_role("button", name="More like this").nth(3).click()
        expect(texts.first).to_have_text(found[3]["text"])

        page.get_by_label("Source").fill("absent")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("absent")
        expect(texts).to_have_count(0)
        page.get_by_label("Source").fill(SOURCE)
        page.keyboard.press("Enter")
        expect(texts).to_have_count(2)
        assert set(texts.all_text_contents()) == {MARKUP, FORMULA}
        expect(page.locator("#results .source").first).to_contain_text(SOURCE)
        expect(page.locator("main img, main b, main script")).to_have_count(0)
        assert page.title() == "sentbank"

        page.get_by_label("Sentence").fill("typed, and not searched for")
        rows = list(csv.DictReader(download(page, "Download CSV").splitlines()))
        assert {row["text"] for row in rows} == {MARKUP, f"'{FORMULA}"}
        assert json.loads(download(page, "Download JSON"))["results"] == server.found(
            found[3]["text"], sources=[SOURCE]
        )

        page.get_by_label("Min. characters").fill("5000")
        page.keyboard.press("Tab")
        expect(page.get_by_role("status")).to_contain_text("No sentence")
        page.reload()
        expect(page.get_by_label("Sentence")).to_be_visible()
    page.get_by_label("Sentence").fill("cat")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert not errors
    assert all(url.removeprefix("blob:").startswith(server.url) and TOKEN not in url for url in requested)
