"""Reports in real headless Chromium."""

import contextlib
import shutil

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        yield browser
        browser.close()


@contextlib.contextmanager
def page_in(browser, path, width=1300, height=900):
    """Fails if the page logs an error or asks for anything but itself."""
    problems = []
    page = browser.new_page(viewport={"width": width, "height": height})
    page.set_default_timeout(180_000)  # a busy machine takes long over the 5 MB of Plotly
    own = (path.as_uri(), "data:", "blob:")
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
    page.goto(path.as_uri())
    yield page
    page.close()
    assert not problems


@contextlib.contextmanager
def open_page(path, width=1300, height=900):
    with chromium() as browser, page_in(browser, path, width, height) as page:
        page.locator(".plot").first.scroll_into_view_if_needed()
        page.wait_for_selector(".plot .main-svg")
        yield page
