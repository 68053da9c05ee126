import os
import shutil
import time

import pytest
from rig import Rig
from selenium import webdriver
from selenium.webdriver.common.by import By

from twinstep.sim_robot.panel import Panel
from twinstep_deploy import Mode

BROWSER_FLAGS = [
    "--headless", "--window-size=1000,900", "--enable-unsafe-swiftshader", "--no-first-run", "--disable-quic",
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", *["--no-sandbox"] * (os.geteuid() == 0),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromedriver"), reason="Chromium and its driver are not installed")
def test_in_a_browser_the_buttons_arm_the_robot_freeze_its_sensors_and_knock_it_down():
    rig, options = Rig(), webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in BROWSER_FLAGS:
        options.add_argument(flag)
    service, panel = webdriver.ChromeService(shutil.which("chromedriver")), Panel(rig.sim, 0)
    with webdriver.Chrome(options, service) as browser, rig.runtime() as robot:

        def click(path):
            browser.find_element(By.XPATH, path).click()
            deadline = time.monotonic() + 30
            while not (lines := panel.attend()) and time.monotonic() < deadline:
                time.sleep(0.1)
            rig.type(*lines)
            robot.run(0.2)

        browser.implicitly_wait(30)
        browser.get(panel.stage.url)
        robot.run(1.1)
        click("//button[.//*[text()='Arm']]")
        assert robot.mode is Mode.MOVING
        click("//label[.='Frozen sensors']")
        assert "frozen" in robot.fault
        click("//button[.//*[text()='On its back']]")
        robot.run(1.5)
        assert (rig.status["on_gantry"], rig.status["tilt"] > 1) == (False, True)
    panel.stage.close()
