import pytest

from surgphase.report.page import page


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report's file, or its findings. Any request, message or dialog fails the test."""
    context, heard = browser.new_context(offline=True), []
    tab = context.new_page()
    tab.on("request", lambda r: r.is_navigation_request() or heard.append(r.url))
    tab.on("console", lambda message: heard.append(message.text))
    tab.on("pageerror", lambda error: heard.append(str(error)))
    tab.on("dialog", lambda dialog: (heard.append(dialog.message), dialog.dismiss()))

    def go(report):
        if not hasattr(report, "as_uri"):
            (tmp_path / "report.html").write_text(page(report), encoding="utf-8")
            report = tmp_path / "report.html"
        tab.goto(report.as_uri())
        return tab

    yield go
    tab.evaluate("0")  # Lets the last events arrive.
    context.close()
    assert heard == []
