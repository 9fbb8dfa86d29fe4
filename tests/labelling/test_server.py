import io
import mimetypes
import os
import threading

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from starlette.testclient import TestClient

import fewbayes
from fewbayes.cli.choosing import open_rows
from fewbayes.cli.options import Columns, Learning, Reading
from fewbayes.labelling import record
from fewbayes.labelling.answers import answers_path, read_answers
from fewbayes.labelling.export import LabelledFile, usual_name
from fewbayes.labelling.memory import PageMemory
from fewbayes.labelling.server import Access, application, listen
from fewbayes.labelling.session import Session


class Page:
    def __init__(self, data, model=None, patience=None, **columns):
        rows = open_rows(data, Columns(**columns), Learning(), Reading(), model, None, "variance")
        self.worklist = rows.worklist("variance", 0, 30)
        memory = PageMemory(data)
        output = LabelledFile(usual_name(data), memory)
        session = Session(self.worklist, record.AnswerLog(data, self.worklist), patience, output)
        self.access = Access(memory.secret)
        self.stranger, self.client = (
            TestClient(application(session, self.access), base_url="http://127.0.0.1:8000") for _ in range(2)
        )
        self.client.params = {"token": memory.secret}
        self.view = self.client.get("/view").json()["view"]

    @property
    def item(self):
        return self.view["item"]

    def post(self, action, **body):
        """Returns the problem, if there is one."""
        reply = self.client.post(f"/{action}", json=body).json()
        self.view = reply["view"]
        return reply.get("problem")

    def answer(self, answer):
        return self.post("answer", row=self.item["row"], answer=answer)


def saved(data):
    return [each.answer for each in read_answers(answers_path(data))]


@pytest.fixture
def line(tmp_path):
    """Rows 0 to 39, in which x is a tenth of the row, with no labels."""
    pd.DataFrame({"x": np.arange(40) / 10, "y": None}).to_csv(tmp_path / "line.csv", index=False)
    return tmp_path / "line.csv"


def test_classes_are_learnt_from_no_labels(line):
    page = Page(line, target="y")
    assert page.item["guess"] is None
    for _ in range(10):
        assert page.answer("low" if page.item["row"] < 20 else "high") is None
    assert (page.view["labelled"], page.view["left"]) == (10, 30)
    assert page.item["guess"] is not None
    given = {each.position: each.answer for each in read_answers(answers_path(line))}
    ends = page.worklist.posterior_at(0, given).predict(pd.DataFrame({"x": [0, 3.9]}))
    assert ends.label.tolist() == ["low", "high"]


def test_numbers_are_learnt_and_stay_numbers_after_a_restart(line):
    page = Page(line, target="y", kind="regression")
    for bad in ("twelve", "inf", "nan", ""):
        assert "not a number" in page.answer(bad)
    assert saved(line) == []
    for _ in range(6):
        page.answer(str(100 + page.item["row"]))
    page = Page(line, target="y")
    assert page.view["numeric"]
    assert float(page.item["guess"]["answer"]) == pytest.approx(100 + page.item["row"], abs=3)


def test_classes_keep_their_spelling_and_kind(line):
    page = Page(line, target="y")
    for name in ("1", "2", "3"):
        page.answer(name)
    page = Page(line, target="y")
    assert not page.view["numeric"]
    for name in ("Cat", " cat "):
        page.answer(name)
    assert "empty cell" in page.answer("?")
    assert saved(line) == ["1", "2", "3", "Cat", "Cat"]
    assert [each["name"] for each in page.item["classes"]] == ["1", "2", "3", "Cat"]


def test_undo_goes_back_through_skips_and_restarts(line):
    page = Page(line, target="y")
    first = page.item["row"]
    page.answer("a")
    second = page.item["row"]
    page.post("skip", row=second)
    page = Page(line, target="y")
    assert page.item["row"] not in (first, second)
    assert "Another window" in page.post("undo", row=first)
    for row, left in ((second, ["a"]), (first, [])):
        page.post("undo", row=row)
        assert (page.item["row"], saved(line)) == (row, left)
    assert (page.view["last"], page.item["classes"]) == (None, [])


def test_an_answer_sent_twice_counts_once(line):
    page = Page(line, target="y")
    row = page.item["row"]
    page.answer("a")
    assert "another window" in page.post("answer", row=row, answer="b")
    assert saved(line) == ["a"]


def test_the_end_and_the_skipped(tmp_path):
    (data := tmp_path / "few.csv").write_text("x,y\n0.1,0\n0.9,1\n0.4,\n0.6,\n")
    page = Page(data, target="y")
    skipped = page.item["row"]
    page.post("skip", row=skipped)
    page.answer("1")
    assert (page.item, page.view["skipped"], page.view["labelled"]) == (None, 1, 3)
    page.post("revisit")
    assert (page.item["row"], saved(data)) == (skipped, ["1"])
    assert [each["name"] for each in page.item["classes"]] == ["0", "1"]


def test_the_page_stays_put_when_an_answer_cannot_be_saved(line):
    page = Page(line, target="y")
    row = page.item["row"]
    answers_path(line).mkdir()
    assert "Cannot write" in page.answer("a")
    assert (page.item["row"], page.view["labelled"]) == (row, 0)


@pytest.mark.parametrize(("slow", "is_behind"), [("best", False), ("posterior_at", True)])
def test_a_slow_choice_or_update_does_not_hold_up_the_page(line, monkeypatch, slow, is_behind):
    page, released = Page(line, patience=0, target="y"), threading.Event()
    work = getattr(page.worklist, slow)
    monkeypatch.setattr(page.worklist, slow, lambda *given: released.wait(60) and work(*given))
    monkeypatch.setattr("fewbayes.labelling.session._SECONDS_FOR_A_GUESS", 0 if is_behind else 60)
    row = page.item["row"]
    page.answer("a")
    released.set()
    assert page.item["row"] != row
    assert page.view["behind"] == is_behind
    assert saved(line) == ["a"]


def test_a_model_with_fixed_classes_refuses_others(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": np.repeat(list("abcdef"), 8), "x": rng.normal(size=48)})
    table["sold"] = table["x"] > 0
    fewbayes.fit(table, task="shop", target="sold", steps=2).save(tmp_path / "model")
    table.drop(columns="sold").head(12).to_csv(data := tmp_path / "new.csv", index=False)
    page = Page(data, tmp_path / "model")
    assert page.item["guess"]["answer"] in ("True", "False")
    assert "takes no new ones" in page.answer("maybe")
    assert page.answer("true") is None
    assert saved(data) == ["True"]


@pytest.mark.parametrize("listed", [False, True])
def test_pictures_are_served_by_row(tmp_path, listed):
    (data := tmp_path / "photos").mkdir()
    for row in range(3):
        Image.new("L", (9, 6), 100 * row).save(data / f"{row}.tiff")
    columns = {}
    if listed:
        (data := data / "list.csv").write_text("file,note\n0.tiff,a\n1.tiff,b\n2.tiff,c\n")
        columns = {"image": "file"}
    page = Page(data, encoder="none", **columns)
    picture = Image.open(io.BytesIO(page.client.get(page.item["image"]).content))
    assert picture.size == (9, 6)
    assert picture.getpixel((0, 0))[0] == pytest.approx(100 * page.item["row"], abs=2)
    assert page.client.get("/image/3").status_code == 404
    assert page.stranger.get(page.item["image"]).status_code == 403


def test_other_hosts_origins_and_bodies_are_refused(line):
    page = Page(line, target="y")
    body, client = {"row": page.item["row"], "answer": "a"}, page.client
    for headers in (
        {"host": "example.test"},
        {"host": "localhost.example.test:8000"},
        {"origin": "http://example.test"},
        {"origin": "http://127.0.0.1:8001"},
        {"origin": "null"},
    ):
        assert client.post("/answer", json=body, headers=headers).status_code == 403
        assert client.get("/view", headers=headers).status_code == 403
    assert client.post("/answer", data=body).status_code == 415
    for bad in ([], {"row": "1", "answer": "a"}, {"row": body["row"]}):
        assert client.post("/answer", json=bad).status_code == 400
    assert saved(line) == []
    assert client.post("/answer", json=body, headers={"origin": "http://127.0.0.1:8000"}).status_code == 200


def test_one_port_and_one_file_serve_one_page(line):
    with listen(0) as listener:
        host, port = listener.getsockname()
        assert host == "127.0.0.1"
        with pytest.raises(fewbayes.InputError, match="another --port"):
            listen(port)
    with (
        record.sole_writer(line),
        pytest.raises(fewbayes.InputError, match="already"),
        record.sole_writer(line),
    ):
        pass


def test_labelling_goes_on_when_the_model_fails(line, monkeypatch):
    def fail(*_):
        raise RuntimeError("not positive definite")

    page = Page(line, target="y")
    monkeypatch.setattr(page.worklist, "best", fail)
    assert [page.answer("a"), page.answer("b")] == [None, None]
    assert (page.item["hint"], saved(line)) == ("not positive definite", ["a", "b"])


@pytest.mark.parametrize(
    ("stated", "sound", "outside", "allowed"),
    [
        ({"kind": "amount"}, [0, 0.5, 3], "-1", "numbers from 0 up"),
        ({"kind": "count"}, [0, 1, 4], "2.5", "whole numbers from 0 up"),
        ({"bounds": (5.0, 9.97)}, [9.97, 5, 9.97], "10", "numbers from 5 to 9.97"),
        ({"kind": "rating", "bounds": (1.0, 5.0)}, [1, 2, 5], "6", "whole numbers from 1 to 5"),
    ],
)
def test_a_stated_kind_refuses_what_is_outside_it_and_never_its_own_guess(
    line, stated, sound, outside, allowed
):
    page = Page(line, target="y", **stated)
    assert allowed in page.answer(outside)
    assert [page.answer(str(each)) for each in sound] == [None] * 3
    assert allowed in page.answer(outside)
    assert [page.answer(page.item["guess"][each]) for each in ("answer", "lower", "upper")] == [None] * 3
    assert saved(line)[:3] == sound


@pytest.mark.parametrize(("stated", "odd"), [({}, "2.5"), ({"kind": "rating"}, "9")])
def test_what_was_only_inferred_gives_way_to_an_answer(line, stated, odd):
    pd.read_csv(line).assign(y=[1, 2, 3, 4, 5] * 6 + [None] * 10).to_csv(line, index=False)
    Page(line, target="y", **stated).answer("4")
    page = Page(line, target="y", **stated)
    assert page.item["guess"]["answer"] in list("12345")
    assert page.answer(odd) is None
    assert page.item["guess"] is not None
    assert saved(line) == [4, float(odd)]


@pytest.mark.parametrize("params", [{}, {"token": ""}, {"token": "0" * 48}, {"token": "é"}])
def test_no_data_is_read_or_changed_without_the_secret(line, params):
    page = Page(line, target="y")
    for route in page.client.app.routes:
        method = "POST" if "POST" in route.methods else "GET"
        body = {"row": page.item["row"], "answer": "a"}
        reply = page.stranger.request(method, route.path.replace("{row:int}", "0"), params=params, json=body)
        assert reply.status_code == (200 if route.path.endswith(("/", ".js", ".css")) else 403)
        assert "line.csv" not in reply.text
    assert saved(line) == []


def test_the_address_given_to_the_browser_works_once(line):
    page = Page(line, target="y")
    ticket = {"token": page.access.ticket()}
    assert page.stranger.get("/", params=ticket).url.params == page.client.params
    assert page.stranger.get("/view", params=ticket).status_code == 403


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_each_table_keeps_its_secret_unless_others_could_read_it(line, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWBAYES_CACHE", str(tmp_path / "cache"))
    first = PageMemory(line).secret
    [kept] = (tmp_path / "cache").iterdir()
    assert kept.stat().st_mode & 0o777 == 0o600
    assert PageMemory(line).secret == first != PageMemory(tmp_path / "other.csv").secret
    kept.chmod(0o644)
    assert PageMemory(line).secret != first


def test_the_script_has_its_type_whatever_the_system_says(line, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    assert Page(line, target="y").client.get("/page.js").headers["content-type"].startswith("text/javascript")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_the_answers_and_the_labelled_table_of_a_private_table_are_private(line):
    line.chmod(0o600)
    page = Page(line, target="y")
    page.answer("a")
    page.post("write")
    assert [path.stat().st_mode & 0o777 for path in (answers_path(line), usual_name(line))] == [0o600] * 2


def test_the_labelled_table_replaces_only_what_the_page_last_wrote(line):
    page, first = Page(line, target="y"), usual_name(line)
    for restarts, name in [(False, "a"), (False, "b"), (True, "c")]:
        page = Page(line, target="y") if restarts else page
        page.answer(name)
        page.post("write")
        assert (page.view["output"], pd.read_csv(first)["y"].count()) == (str(first), len(saved(line)))
    edited = first.read_text().replace(",a,", ",z,")
    first.write_text(edited)
    page.post("write")
    assert first.read_text() == edited
    assert page.view["output"].endswith("line.labelled-2.csv")
    assert sorted(pd.read_csv(page.view["output"])["y"].dropna()) == ["a", "b", "c"]


def test_a_class_is_renamed_or_merged_in_one_step_which_undo_reverses_after_a_restart(line):
    page, names = Page(line, target="y"), ["refund", "refnud", "lost", "refnud"]
    for name in names:
        page.answer(name)
    page.post("skip", row=page.item["row"])
    row = page.item["row"]
    assert page.post("rename", name="refnud", to="REFUND") is None
    assert page.post("rename", name="lost", to="Lost") is None
    assert saved(line) == ["refund", "refund", "Lost", "refund", None]
    assert (page.item["row"], [each["name"] for each in page.item["classes"]]) == (row, ["refund", "Lost"])
    assert "no class 'refnud'" in page.post("pick", row=row, name="refnud")
    assert "Another window" in page.post("undo", row=page.view["last"]["row"])
    page.post("revisit")
    page.answer("refund")
    page = Page(line, target="y")
    assert "Another window" in page.post("undo-rename", name="lost")
    page.post("undo", row=page.view["last"]["row"])
    assert [page.post("undo-rename", name=name) for name in ("lost", "refnud")] == [None, None]
    assert (saved(line), page.view["classes"]) == (names, names[:3])
    assert "renamings" not in answers_path(line).read_text()


@pytest.mark.parametrize(
    ("name", "to", "message"),
    [("low", "small", "not a class that was made"), ("hihg", " ", "empty cell"), ("hihg", "hihg", "already")],
)
def test_a_rename_that_cannot_work_changes_nothing(line, name, to, message):
    pd.read_csv(line).assign(y=["low", "high"] + [None] * 38).to_csv(line, index=False)
    page = Page(line, target="y")
    page.answer("hihg")
    assert message in page.post("rename", name=name, to=to)
    assert saved(line) == ["hihg"]


def test_a_prior_learnt_with_a_class_does_not_guess_it_once_it_is_merged(tmp_path):
    rows = pd.DataFrame({"shop": list("abcdef") * 6, "x": np.arange(36) * 7 % 11})
    rows.assign(y=["sound"] * 6 + ["worn"] * 6 + [None] * 24).to_csv(
        data := tmp_path / "shops.csv", index=False
    )
    page = Page(data, target="y", task=["shop"])
    for _ in range(18):
        page.answer("wron")
    page = Page(data, target="y", task=["shop"])
    assert page.item["guess"]["answer"] == "wron"
    page.post("rename", name="wron", to="worn")
    assert page.post("pick", row=page.item["row"], name=page.item["guess"]["answer"]) is None


@pytest.mark.parametrize(("own", "other"), [".,", ",."])
def test_the_other_decimal_mark_is_taken_where_it_is_plain_and_asked_about_where_not(tmp_path, own, other):
    rows = [f"{x};{f'70{own}{x}' if x < 4 else ''}" for x in range(12)]
    (data := tmp_path / "weights.csv").write_text("\n".join(["x;y", *rows]))
    page = Page(data, target="y")
    assert f"70{own}5 or 70500?" in page.answer(f"70{other}500")
    typed = [f"70{other}5", f"70{own}500", f"0{other}125", f"1{other}070{own}5"]
    assert [page.answer(each) for each in typed] == [None] * 4
    assert saved(data) == [70.5, 70.5, 0.125, 1070.5]
