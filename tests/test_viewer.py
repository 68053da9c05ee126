import contextlib
import shutil
import socket
import threading

import psutil
import pytest
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

import twinstep
from browsing import eventually, open_browser
from helpers import SHARED, needs_shared
from twinstep import TwinstepError
from twinstep.run import playing
from twinstep.run.playing import Player


@contextlib.contextmanager
def playing_in_browser(player):
    stop = threading.Event()
    thread = threading.Thread(target=player.run, args=[stop.is_set])
    thread.start()
    try:
        with open_browser(player.stage.url) as browser:
            eventually(lambda: browser.find_elements(By.XPATH, "//*[text()='Reward per second']"))
            yield browser
    finally:
        stop.set()
        thread.join()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromedriver"), reason="Chromium and its driver are not installed")
def test_in_a_browser_the_slider_steers_and_the_button_pushes():
    player, pushes = Player("g1-walk", port=0), []
    push = player.env.sim.push
    player.env.sim.push = lambda velocity, dof: (pushes.append(float(velocity.norm())), push(velocity, dof))
    with playing_in_browser(player) as browser:
        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        browser.find_element(By.CSS_SELECTOR, "[role=slider]").send_keys(Keys.END)
        eventually(lambda: player.env.sim.qpos[0, :2].norm() > 1.5)
        browser.find_element(By.XPATH, "//button[.//*[text()='Push']]").click()
        assert eventually(lambda: pushes) == [pytest.approx(0.5)]


def test_the_viewer_follows_a_run_as_it_trains(tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(playing, "_LOOK_SECONDS", 0)
    run = shutil.copytree(tiny_run.folder, tmp_path / "run")
    player = Player(run, port=0)
    twinstep.resume(run, steps=832, video=False)
    player.run(iter([False, True]).__next__)
    assert player.policy.meta["training"]["steps"] == 832


def test_a_taken_port_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(TwinstepError, match="--port"):
        Player("g1-walk", port=taken.getsockname()[1])


@needs_shared
def test_a_skin_gives_every_link_its_meshes_and_another_robots_is_refused():
    robot = twinstep.load_robot("g1")
    assert len({mesh.body for mesh in playing.read_skin(SHARED / "makers" / "unitree_g1", robot)}) == 30
    with pytest.raises(TwinstepError, match="links of g1"):
        playing.read_skin(SHARED / "makers" / "booster_t1" / "T1_serial.urdf", robot)
