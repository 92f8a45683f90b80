"""The installed wheel's dashboard, in headless Chromium."""

import os
import re
import shutil
import sys

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from tests.support.environments import Environment, run
from tests.support.worker import ROOT, Worker, until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

MARKUP = "<img src=x onerror=\"document.title='ran'\">"
SEED = f"""
from scribe_worker import Wake, connect_blocking
with connect_blocking() as jobs:
    jobs.wake_many(Wake("invoice.charge", key, {{"declined": "No."}}) for key in ("a", {MARKUP!r}))
    jobs.wake_many(Wake("email.send", str(n), delay=9999) for n in range(700))
    jobs.wake("storage.audit", "realm")
"""


@pytest.fixture
def browser(tmp_path):
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    assert all(programs), "Chromium is missing; run scripts/setup-servers"
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    options.add_argument("--headless=new")
    options.add_argument("--no-sandbox")  # Its sandbox refuses root, and most containers.
    options.add_argument("--disable-dev-shm-usage")
    options.add_argument("--no-proxy-server")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_argument(f"--user-data-dir={tmp_path / 'profile'}")
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        driver.set_window_size(1300, 1000)
        yield driver


@pytest.fixture
def installed(tmp_path):
    run(sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    environment = Environment(tmp_path / "venv")
    environment.install("--constraints", ROOT / "requirements/dev.lock", f"{wheel}[local,web]")
    return environment


def test_an_operator_signs_in_watches_and_steers(installed, browser, tmp_path):
    shutil.copy(ROOT / "tests/web/shop.py", tmp_path)
    kept = ("PATH", "HOME", "XDG_CACHE_HOME")
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    environment["WORKER_HEARTBEAT_FILE"] = str(tmp_path / "heartbeat")
    command = [installed.bin / "scribe-worker", "dev", "--web", "--app", "shop:app"]
    dev = Worker(command, environment, tmp_path / "dev.log", tmp_path)

    def shows(phrase):
        until(lambda: phrase in " ".join(script("return document.body?.innerText ?? ''").split()))

    def press(label):
        path = f"//*[self::a or self::button][normalize-space() = '{label}']"
        until(lambda: browser.find_elements(By.XPATH, path))[0].send_keys(Keys.ENTER)

    script = browser.execute_script
    try:
        dev.ready()
        link, home = re.search(r"Dashboard: ((\S+)/sign-in#\S+)", dev.log.read_text()).groups()
        browser.get(f"{home}/jobs")
        shows("Password")
        browser.get(link)
        shows("Queues and types")
        assert "#" not in browser.current_url

        # The page follows the realm with no reload, and keeps the keyboard's place.
        script("document.getElementById('total-dead').focus(); window.loadedOnce = true")
        run(installed.python, "-c", SEED, cwd=tmp_path, env=environment)
        shows("Dead 2")
        assert script("return window.loadedOnce && document.activeElement.id") == "total-dead"

        browser.switch_to.active_element.send_keys(Keys.ENTER)
        shows("Failures by code and place")
        shows(MARKUP)
        browser.find_element(By.TAG_NAME, "body").send_keys("/")
        browser.switch_to.active_element.send_keys("<img", Keys.ENTER)
        shows("1 job ")
        browser.find_element(By.CSS_SELECTOR, "#list a.job").send_keys(Keys.ENTER)
        shows(f"shopctl cards request {MARKUP}")
        assert not browser.find_elements(By.CSS_SELECTOR, "main img")
        press("Cancel…")
        press("Cancel the job")
        shows("The job is cancelled.")
        dev.wait_for("dashboard_action", action="cancel", key=MARKUP)

        browser.get(f"{home}/jobs?type=email.send")
        press("Park…")
        press("Park 700 jobs")
        shows("Parked 700 of 700 jobs")
        press("Overview")
        press("Pause")
        dev.wait_for("dashboard_action", action="pause", queue="default")
        press("Resume")
        dev.wait_for("dashboard_action", action="resume", queue="default")

        shows("Resumed.")
        background = "return getComputedStyle(document.body).backgroundColor"
        light = script(background)
        press("◐")
        browser.refresh()
        assert script(background) != light

        phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        for path, phrase in [
            ("/", "Busiest groups"),
            ("/jobs", "Next page"),
            ("/job?type=storage.audit&key=realm", "acme/old-site"),
            ("/recurring", "report.daily"),
        ]:
            browser.get(home + path)
            shows(phrase)
            assert script("return document.documentElement.scrollWidth") <= 360, path

        # A script's error, or anything that the security policy refused, would be here.
        assert [line for line in browser.get_log("browser") if line["level"] == "SEVERE"] == []
        assert dev.stop() == 0
        shows("The dashboard's server doesn't answer")
    finally:
        dev.process.kill()
        dev.process.wait()
        print(dev.log.read_text()[-3000:])
