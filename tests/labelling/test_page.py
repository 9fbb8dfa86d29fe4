"""The real command, in headless Chromium where that is installed."""

# ruff: noqa: F811

import asyncio
import io
import queue
import re
import shlex
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pandas as pd
import pytest
import uvicorn
from headless_browser import browser  # noqa: F401
from PIL import Image
from tiny_encoders import save_text_encoder

from fewbayes import InputError
from fewbayes.cli import main
from fewbayes.data.columns.content import Content
from fewbayes.labelling.answers import answers_path, read_answers
from fewbayes.labelling.learners import FromScratch
from fewbayes.labelling.memory import PageMemory

pytestmark = pytest.mark.xdist_group("labelling_page")  # so that one browser serves them all

ENTER, ESCAPE, TAB, SKIP, UNDO = "\ue007", "\ue00c", "\ue004", "\ue014", "\ue012"
NEW = "\ue008\ue007\ue000"  # Shift+Enter, which makes a class
MARKUP = "<img src=x onerror=document.title='run'>"


@pytest.fixture
def start(browser, monkeypatch):
    """Runs `fewbayes label` in a thread, in place of the last one, and opens its page."""
    servers, threads = queue.Queue(), []

    class Server(uvicorn.Server):
        def run(self, sockets):
            servers.put((self, sockets[0].getsockname()[1]))
            super().run(sockets)

    def run(arguments):
        with suppress(SystemExit):
            main(["label", *map(str, arguments)])
        servers.put((None, None))

    def stop():
        for server, thread in threads:
            server.should_exit = True
            thread.join()
            servers.get()
        threads.clear()

    def start(*arguments, open_page=True):
        stop()
        (thread := threading.Thread(target=run, args=[arguments], daemon=True)).start()
        server, port = servers.get()
        assert server, "the command stopped"
        threads.append((server, thread))
        if open_page:
            visit(browser, f"http://127.0.0.1:{port}/?token={PageMemory(Path(arguments[0])).secret}")

    monkeypatch.setattr(uvicorn, "Server", Server)
    # Uvicorn sleeps for a tenth of a second between its checks for an exit, and again as it shuts down.
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(min(seconds, 0.01)))
    start.stop = stop
    yield start
    stop()


@pytest.fixture
def start_process(browser):
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "fewbayes", "label", *map(str, arguments)]
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            visit(
                browser, next(at[0] for line in process.stderr if (at := re.search(r"http://127\S+", line)))
            )
            return process

        yield start


def visit(browser, address):
    browser.get(address)
    wait_until(browser, lambda: row(browser) is not None)


def wait_until(browser, condition):
    from selenium.webdriver.support.wait import WebDriverWait

    WebDriverWait(browser, 60, 0.02).until(lambda _: condition())


def row(browser):
    return browser.execute_script("return document.body.dataset.row")


def shown(browser, name):
    return browser.find_element("id", name).text


def press(browser, keys):
    """Returns the row that was on show, once another is."""
    before = row(browser)
    browser.switch_to.active_element.send_keys(keys)
    wait_until(browser, lambda: row(browser) != before)
    return int(before)


def look():
    """As long as it takes to read an item, before which Enter does not accept its guess."""
    time.sleep(0.35)


def keys(browser, text):
    browser.switch_to.active_element.send_keys(text)


def click(browser, name):
    browser.find_element("id", name).click()


def saved(data):
    return [each.answer for each in read_answers(answers_path(data))]


def class_keys(browser):
    return [each.text.split("\n")[:2] for each in browser.find_elements("css selector", "#classes button")]


def command(capsys, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="0"):
        main(list(map(str, arguments)))
    return capsys.readouterr().out


@pytest.fixture
def parts(tmp_path):
    """With no labels."""
    rows = {"size": [i / 7 for i in range(20)], "shelf": list("ab") * 10, "kind": None}
    pd.DataFrame(rows).to_csv(tmp_path / "parts.csv", index=False)
    return tmp_path / "parts.csv"


@pytest.fixture
def heights(tmp_path):
    (tmp_path / "heights.csv").write_text("age,height\n1,80\n2,\n3,96\n4,\n5,110\n6,\n")
    return tmp_path / "heights.csv"


AS_CLASSES = ("--target", "kind", "--kind", "classification")


def test_classes_by_keyboard_through_a_kill(browser, start, start_process, tmp_path, capsys):
    data = tmp_path / "parts.csv"
    pd.DataFrame({"size": [i / 7 for i in range(20)], "<b>note</b>": MARKUP, "kind": None}).to_csv(
        data, index=False
    )
    original, given = data.read_bytes(), {}
    process = start_process(data, "--target", "kind", "--kind", "classification")
    assert MARKUP in shown(browser, "cells")
    assert "<b>note</b>" in shown(browser, "cells")

    given[press(browser, "sound" + NEW)] = "sound"
    given[press(browser, MARKUP + NEW)] = MARKUP
    given[press(browser, "2")] = MARKUP
    given[press(browser, "SOU" + ENTER)] = "sound"
    given[press(browser, "so" + TAB + ENTER)] = "so"
    given[press(browser, SKIP)] = None
    undone = press(browser, "1")
    press(browser, UNDO)
    assert int(row(browser)) == undone
    guess = shown(browser, "guess")
    given[press(browser, ENTER)] = guess
    assert MARKUP in shown(browser, "classes")
    assert browser.execute_script("return document.querySelectorAll('b, img:not(#image)').length") == 0
    assert browser.get_log("browser") == []

    process.kill()
    process.wait()
    assert {each.position: each.answer for each in read_answers(answers_path(data))} == given
    browser.switch_to.active_element.send_keys("1")
    wait_until(browser, lambda: "No reply" in shown(browser, "problem"))

    start(data, "--target", "kind")
    assert shown(browser, "counts") == "6 labelled · 1 skipped · 13 left"
    assert int(row(browser)) not in given
    assert data.read_bytes() == original

    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(data), "--target", "kind", "--method", "logistic"])
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert len(predicted) == 14
    assert {"p_sound", f"p_{MARKUP}"} <= set(predicted)


def test_numbers_by_keyboard_to_the_end(browser, start, heights):
    data = heights
    start(data, "--target", "height")
    assert re.fullmatch(r"90%: \S+ to \S+", shown(browser, "confidence"))
    browser.switch_to.active_element.send_keys("x" + ENTER)
    wait_until(browser, lambda: "not a number" in shown(browser, "problem"))
    press(browser, "\b88.5" + ENTER)
    guess = float(shown(browser, "guess"))
    look()
    press(browser, ENTER)
    skipped = press(browser, SKIP)
    assert "Nothing is left" in shown(browser, "done")
    browser.switch_to.active_element.send_keys("r")
    wait_until(browser, lambda: row(browser) == str(skipped))
    assert [each.answer for each in read_answers(answers_path(data))] == [88.5, guess]


def test_letters_in_the_box_of_a_number_are_only_text(browser, start, heights):
    start(heights, "--target", "height")
    press(browser, "88" + ENTER)
    before = row(browser)
    keys(browser, "su 12 units")
    assert "Only a number" in shown(browser, "typing-hint")
    keys(browser, ENTER)
    wait_until(browser, lambda: "'su 12 units' is not a number" in shown(browser, "problem"))
    assert (row(browser), saved(heights)) == (before, [88])


def test_a_name_typed_straight_away_is_a_class_whatever_it_begins_with(browser, start, parts):
    start(parts, *AS_CLASSES)
    names = ["sound", "unsure", "new rust", "1st rate"]
    for name in names:
        press(browser, name + NEW)
    assert saved(parts) == names


def test_keys_and_enter_never_make_a_class(browser, start, parts):
    start(parts, *AS_CLASSES)
    press(browser, "refund" + NEW)
    press(browser, "invalid" + NEW)
    press(browser, "12")
    press(browser, "21" + ENTER)
    press(browser, "ref" + ENTER)
    for unknown in ("valid", "refnud", "19"):
        keys(browser, unknown + ENTER + ENTER)
        assert "Nothing was saved" in shown(browser, "typing-hint")
        assert f"Make a new class “{unknown}”" in shown(browser, "classes")
        keys(browser, ESCAPE)
    press(browser, "12 pack" + NEW)
    assert saved(parts) == ["refund", "invalid", "refund", "invalid", "refund", "12 pack"]


def test_a_mistyped_class_is_merged_and_undo_brings_it_back(browser, start, parts):
    from selenium.webdriver.support.select import Select

    start(parts, *AS_CLASSES)
    for typed in ("refund" + NEW, "refnud" + NEW, "2"):
        press(browser, typed)
    browser.find_element("css selector", "#classes-edit summary").click()
    Select(browser.find_element("id", "renamed")).select_by_value("refnud")
    browser.find_element("id", "new-name").send_keys("refund")
    assert shown(browser, "rename") == "Merge"
    keys(browser, ENTER)
    wait_until(browser, lambda: shown(browser, "last") == "Changed refnud to refund in 2 answers")
    assert (saved(parts), class_keys(browser)) == (["refund"] * 3, [["1", "refund"]])
    keys(browser, UNDO)
    wait_until(browser, lambda: shown(browser, "last").endswith("as refnud"))
    assert saved(parts) == ["refund", "refnud", "refnud"]


def test_without_its_secret_the_page_says_what_to_open(browser, start, parts):
    start(parts, *AS_CLASSES)
    browser.get(browser.current_url.partition("?")[0])
    wait_until(browser, lambda: "whole address" in shown(browser, "problem"))
    assert "parts.csv" not in browser.page_source
    assert "403" in browser.get_log("browser")[-1]["message"]


def test_a_double_click_or_a_held_enter_labels_one_item(browser, start, parts):
    from selenium.webdriver import ActionChains

    start(parts, *AS_CLASSES)
    press(browser, "sound" + NEW)
    press(browser, "rusty" + NEW)
    before, button = row(browser), browser.find_element("css selector", "#classes button")
    place = {"x": button.rect["x"] + 20, "y": button.rect["y"] + 10, "button": "left"}
    for count in (1, 2):  # the next item arrives between the two clicks
        for kind in ("mousePressed", "mouseReleased"):
            browser.execute_cdp_cmd("Input.dispatchMouseEvent", {"type": kind, "clickCount": count, **place})
        wait_until(browser, lambda: row(browser) != before)
    look()
    assert len(saved(parts)) == 3
    before = row(browser)
    ActionChains(browser).key_down(ENTER).perform()
    wait_until(browser, lambda: row(browser) != before)
    look()
    ActionChains(browser).key_down(ENTER).key_down(ENTER).key_up(ENTER).perform()
    look()
    assert len(saved(parts)) == 4


def test_decimal_commas_are_typed_guessed_and_written(browser, start, heights, tmp_path):
    heights.write_text("age;height\n1;2,491\n2;\n3;2,496\n4;\n5;2,502\n6;\n")
    start(heights, "--target", "height", "--decimal", ",", "-o", output := tmp_path / "out.csv")
    press(browser, "2,495" + ENTER)
    assert shown(browser, "last").endswith("as 2,495")
    look()
    press(browser, ENTER)
    assert saved(heights) == [2.495, pytest.approx(2.5, abs=0.02)]
    start.stop()
    assert "2,495" in output.read_text()


def test_classes_named_by_numbers_stay_classes(browser, start, parts, capsys):
    start(parts, *AS_CLASSES)
    for name in ("3", "1", "2", "10", "2"):
        press(browser, name + NEW)
    press(browser, "1")
    assert saved(parts) == ["3", "1", "2", "10", "2", "1"]
    predicted = pd.read_csv(
        io.StringIO(command(capsys, "predict", parts, "--target", "kind", "--method", "logistic"))
    )
    assert {"p_1", "p_2", "p_3", "p_10"} <= set(predicted)


def test_a_restart_keeps_the_address_and_the_keys_and_takes_new_classes(browser, start, tmp_path):
    rows = pd.DataFrame({"shop": list("abcdef") * 5, "size": [i * 7 % 11 for i in range(30)]})
    rows.assign(kind=["sound"] * 6 + ["worn"] * 6 + [None] * 18).to_csv(
        data := tmp_path / "shops.csv", index=False
    )
    arguments = (data, "--target", "kind", "--task", "shop", "--steps", 2)
    start(*arguments)
    press(browser, "rusty" + NEW)
    press(browser, "bent" + NEW)
    before = class_keys(browser)
    assert before == [["1", "sound"], ["2", "worn"], ["3", "rusty"], ["4", "bent"]]
    start.stop()
    keys(browser, SKIP)
    wait_until(browser, lambda: "No reply" in shown(browser, "problem"))
    start(*arguments, open_page=False)
    wait_until(browser, lambda: not shown(browser, "problem"))
    assert class_keys(browser) == before
    press(browser, "cracked" + NEW)
    assert saved(data) == ["rusty", "bent", "cracked"]


@pytest.mark.parametrize(("choice", "expected"), [("as-numbers", 7.0), ("as-classes", "7")])
def test_the_page_asks_what_an_empty_column_holds(browser, start, parts, choice, expected):
    start(parts, "--target", "kind")
    assert "What does “kind” hold?" in shown(browser, "kind")
    assert not shown(browser, "work")
    click(browser, choice)
    wait_until(browser, lambda: shown(browser, "work"))
    press(browser, "7" + NEW)
    assert saved(parts) == [expected]
    start(parts, "--target", "kind")
    assert not shown(browser, "kind")


def test_answers_outlive_a_removed_column(browser, start, parts):
    start(parts, *AS_CLASSES)
    first, last = press(browser, "sound" + NEW), press(browser, "rusty" + NEW)
    pd.read_csv(parts, dtype=str).drop(columns="shelf").to_csv(parts, index=False)
    start(parts, *AS_CLASSES)
    assert shown(browser, "counts") == "2 labelled · 18 left"
    for expected in (last, first):
        press(browser, UNDO)
        assert int(row(browser)) == expected


def test_an_unreadable_item_is_skipped_and_named(browser, start, tmp_path, caplog):
    (photos := tmp_path / "photos").mkdir()
    for shade in range(3):
        Image.new("L", (9, 6), 100 * shade).save(photos / f"{shade}.png")
    (photos / "1.png").write_bytes((photos / "1.png").read_bytes()[:45])
    (texts := tmp_path / "texts.csv").write_text("message,label\nmy card,\n ,fees\nsend money,\n")
    by_text = (
        "--text",
        "message",
        "--kind",
        "classification",
        "--encoder",
        save_text_encoder(tmp_path / "model"),
    )
    for arguments, place in [((photos, "--encoder", "none"), "1.png"), ((texts, *by_text), "row 3")]:
        start(*arguments)
        assert place in shown(browser, "unreadable")
        assert place in caplog.text
        if arguments[0] == photos:
            wait_until(browser, lambda: browser.find_element("id", "image").get_property("naturalWidth") == 9)
        assert {press(browser, "a" + NEW), press(browser, "b" + NEW)} == {0, 2}
        assert "Nothing is left" in shown(browser, "done")


def test_an_absurd_number_is_refused(browser, start, heights):
    start(heights, "--target", "height")
    keys(browser, "1e300" + ENTER)
    wait_until(browser, lambda: "too large" in shown(browser, "problem"))
    press(browser, "\b" * 5 + "1e2" + ENTER)
    assert saved(heights) == [100]
    assert 50 < float(shown(browser, "guess")) < 150


@pytest.mark.parametrize("numeric", [True, False])
def test_the_guess_follows_each_answer_while_a_refit_is_under_way(
    browser, start, tmp_path, monkeypatch, numeric
):
    labels = [i % 2 for i in range(10)] if numeric else ["sound", "worn"] * 5
    rows = pd.DataFrame({"size": [0] * 10 + [1] * 20, "y": labels + [None] * 20})
    rows.to_csv(data := tmp_path / "rows.csv", index=False)
    monkeypatch.setattr("fewbayes.labelling.session._SECONDS_FOR_A_GUESS", 60)  # for a busy machine
    start(data, "--target", "y", "--kind", "regression" if numeric else "classification")
    refitting, released, fit = threading.Event(), threading.Event(), FromScratch._fit
    monkeypatch.setattr(
        FromScratch, "_fit", lambda *given: (refitting.set(), released.wait(60), fit(*given))[2]
    )
    guesses = []
    for _ in range(5):
        press(browser, ("3" if numeric else "worn") + ENTER)
        guesses.append(float(shown(browser, "guess" if numeric else "confidence").strip("%")))
    assert refitting.is_set()
    released.set()
    assert guesses == sorted(guesses)
    assert guesses[-1] > guesses[1]


def test_the_table_is_handed_back_and_the_advice_works(
    browser, start, heights, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "heights.labelled.csv").write_text("worked on since")
    start(heights, "--target", "height")
    answered = press(browser, "88.5" + ENTER)
    press(browser, SKIP)
    press(browser, SKIP)
    click(browser, "write")
    wait_until(browser, lambda: "Written to" in shown(browser, "written"))
    written = pd.read_csv(tmp_path / "heights.labelled-2.csv")
    assert written.loc[answered].tolist()[1:] == [88.5, "page"]
    assert written["height_source"].value_counts().to_dict() == {"data": 3, "page": 1}
    for each in browser.find_elements("css selector", "#next code"):
        command(capsys, *shlex.split(each.text)[1:])
    assert len(pd.read_csv("predictions.csv")) == 2
    assert (tmp_path / "model.fewbayes").exists()


def test_the_tutorial_on_sorting_texts(browser, start, tmp_path, monkeypatch, capsys, caplog):
    def blocks(language):
        return re.findall(rf"^```{language}\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE)

    try:
        Content.create("text", None)
    except InputError as error:
        pytest.skip(str(error))
    tutorial = (Path(__file__).parents[2] / "docs" / "sorting-texts.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("messages.csv").write_text(*blocks("csv"))
    Path("topics.txt").write_text(*blocks("text"))
    topics = ["delivery", "refund", "account", "damaged item"]
    numbers = [0, 1, 2, 3] * 3 + [0, 2, 3, 1]  # of each message's topic
    label, *others = (shlex.split(each) for each in blocks("sh"))
    start(*label[2:])
    assert shown(browser, "guess") == topics[numbers[int(row(browser))]]
    for _ in range(6):
        press(browser, str(numbers[int(row(browser))] + 1))
    start.stop()
    assert pd.read_csv("labelled.csv")["topic_source"].value_counts().to_dict() == {"page": 6}
    for each in others:
        command(capsys, *each[1:])
    rest = pd.read_csv("sorted.csv")
    assert len(rest) == 10
    assert sum(rest["prediction"] == [topics[numbers[each - 1]] for each in rest["id"]]) >= 8
    assert "not among" not in caplog.text
    exec(*blocks("py"), {})
    assert capsys.readouterr().out == "['delivery' 'account']\n"


def test_a_prior_guesses_from_the_names_of_classes(browser, start, tmp_path, capsys):
    texts = pd.DataFrame({"message": ["my card", "new card", "send money", "a money"], "topic": list("aabb")})
    texts.to_csv(tmp_path / "old.csv", index=False)
    encoder, model = save_text_encoder(tmp_path / "encoder"), tmp_path / "model.fewbayes"
    command(
        capsys,
        "fit",
        tmp_path / "old.csv",
        "--text",
        "message",
        "--target",
        "topic",
        "--encoder",
        encoder,
        "-o",
        model,
    )
    (tmp_path / "new.csv").write_text("message\npin\nfee\n")
    (tmp_path / "classes.txt").write_text("pin\nfee\n")
    start(tmp_path / "new.csv", "--model", model, "--classes", tmp_path / "classes.txt")
    assert class_keys(browser) == [["1", "pin"], ["2", "fee"]]
    assert shown(browser, "guess") == shown(browser, "text")
