from contextlib import closing

import pytest

from tests.annotation.helpers import require_program


@pytest.fixture(scope="package")
def playwright():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="package")
def browser(playwright):
    return playwright.chromium.launch(executable_path=require_program("chromium"))


@pytest.fixture
def firefox(playwright):
    """An unmodified Firefox, driven through WebDriver BiDi."""
    path = require_program("firefox-esr")
    with closing(playwright.firefox.launch(channel="moz-firefox", executable_path=path)) as browser:
        yield browser
