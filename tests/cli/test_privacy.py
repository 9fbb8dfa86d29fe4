"""What is made from a private file is private, and users' text cannot command a terminal."""

import os
import stat
from pathlib import Path

import pytest
from clinic import blanked, clinic

import fewbayes
from fewbayes.core.atomic import replacing
from fewbayes.core.terminal import command_line
from fewbayes.data.encoders.cache import EmbeddingCache

ROLES = "--task patient --target score --kind regression --steps 1"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@posix_only
@pytest.mark.parametrize("before", [None, 0o600, 0o640, 0o664])
def test_a_file_is_private_while_it_is_written_and_then_has_its_mode(tmp_path, before):
    if before:
        (tmp_path / "out").touch()
        (tmp_path / "out").chmod(before)
    with replacing(tmp_path / "out") as temporary:
        temporary.write_text("secret")
        assert mode(temporary) == 0o600
    assert mode(tmp_path / "out") == (before or 0o644)


@posix_only
@pytest.mark.parametrize(
    ("private", "command", "outputs"),
    [
        ("clinic.csv", "predict clinic.csv --model prior.fewbayes -o out.csv --plot out.png", 2),
        ("prior.fewbayes", "predict clinic.csv --model prior.fewbayes -o out.xlsx", 1),
        ("clinic.csv", f"fit clinic.csv {ROLES} -o out --checkpoint out.checkpoint", 2),
        ("clinic.csv", "check clinic.csv --model prior.fewbayes -o out.parquet", 1),
        ("prior.fewbayes", "suggest clinic.csv --model prior.fewbayes -o out.jsonl", 1),
        ("clinic.csv", "explain clinic.csv --model prior.fewbayes -o out.html", 1),
        ("clinic.csv", f"compare clinic.csv {ROLES} --methods maml --shots 1 -o out.html", 1),
    ],
)
@pytest.mark.usefixtures("quick_comparisons", "rough_fits", "blank_pictures")
def test_what_a_command_makes_of_a_private_file_is_private(shell, private, command, outputs):
    Path(private).chmod(0o600)
    shell(command)
    assert [mode(path) for path in Path().glob("out*")] == [0o600] * outputs


@posix_only
@pytest.mark.parametrize("given", [0o600, 0o640, 0o644])
@pytest.mark.parametrize("opened", [Path, fewbayes.read])
def test_a_posterior_is_as_private_as_any_of_its_examples(shell, given, opened):
    clinic(1).to_csv("ada.csv", index=False)
    Path("ada.csv").chmod(given)
    fewbayes.load("prior.fewbayes").adapt(opened("ada.csv")).save("prior.fewbayes")
    fewbayes.load("prior.fewbayes").update(clinic(1)[:1]).save("later")
    assert mode("prior.fewbayes") == mode("later") == given


@posix_only
def test_the_cache_of_embeddings_is_private_even_in_an_open_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWBAYES_CACHE", str(tmp_path))
    (tmp_path / "earlier.sqlite").touch()
    for name in ("new", "earlier"):
        EmbeddingCache(name).get([b"key"])
        assert mode(tmp_path / f"{name}.sqlite") == 0o600


@pytest.mark.usefixtures("quick_comparisons", "rough_fits")
def test_control_characters_in_names_reach_the_terminal_escaped(shell):
    table = blanked(clinic(12), 5).rename(columns={"drug": "\x1b[2Jdrug"})
    table = table.replace({"active": "\x1b]0;title\x07active", "p0-1": "\x9b31mada"})
    table.to_csv("clinic.csv", index=False)
    said = [shell(f"explain clinic.csv {ROLES} -o why.html --plot why.png")]
    said += [shell(f"compare clinic.csv {ROLES} --methods maml --shots 1")]
    table.assign(patient="\x1b[2J").to_csv("\x1b[2J.csv", index=False)
    said += [shell("fit \x1b[2J.csv --task absent --target score -o model", status=2)]
    text = "".join(each.out + each.err for each in said)
    assert r"\x1b[2Jdrug" in text
    assert not set(text) & set("\x1b\x07\x9b")


@pytest.mark.usefixtures("rough_fits")
def test_a_summary_and_an_error_in_python_are_escaped_too():
    table = clinic(6).rename(columns={"week": "\x1b[2Jweek"})
    assert r"\x1b[2Jweek" in fewbayes.fit(table, task="patient", target="score", steps=1).summary
    with pytest.raises(fewbayes.InputError) as refusal:
        fewbayes.read("\x1b[2J.csv")
    assert "\x1b" not in str(refusal.value)


@pytest.mark.parametrize(
    ("platform", "quoted"),
    [
        ("linux", r"""go 'C:\my data\' 'R&D' ';' 'a"b' x.csv"""),
        ("win32", r"""go "C:\my data\\" "R&D" ";" "a""b" x.csv"""),
    ],
)
def test_advised_commands_are_quoted_for_the_systems_shell(monkeypatch, platform, quoted):
    monkeypatch.setattr("sys.platform", platform)
    assert command_line(["go", "C:\\my data\\", "R&D", ";", 'a"b', "x.csv"]) == quoted
