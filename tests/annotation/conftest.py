import pytest

from tests.annotation.helpers import require_program


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
