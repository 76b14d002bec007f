import subprocess
import sys

import pytest

import pbverify as pb
from pbverify.loading import builtin_names, load_rule
from pbverify.rules.python_objects import load_object

GD = "h = h - eta*grad(h)"


@pytest.mark.parametrize("name", builtin_names())
def test_a_builtin_loads_under_any_spelling(name):
    assert load_rule(name.upper().replace("_", "-")).updates == load_rule(name).updates


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "my rule.rule"
    path.write_bytes(f"# Nosé\r\n{GD}\r\n".encode(encoding))
    assert load_rule(path).updates == load_rule(str(path)).updates == load_rule(GD).updates


def test_text_that_only_mentions_code_is_text():
    assert load_rule(f"{GD}  # as in train.py").updates == load_rule(GD).updates
    assert list(load_rule("optax := optax - grad(optax)").state) == ["optax"]


def test_a_python_file_can_import_its_neighbours(tmp_path):
    (tmp_path / "neighbour_of_rules.py").write_text(f"TEXT = {GD!r}")
    (tmp_path / "mine.py").write_text("import neighbour_of_rules as settings")
    path = list(sys.path)
    assert load_rule(f"{tmp_path}/mine.py:settings.TEXT").text == GD
    assert sys.path == path


def test_an_edited_file_is_read_again(tmp_path):
    for value in (1, 2):
        (tmp_path / "mine.py").write_text(f"x = {value}")
        assert load_object(f"{tmp_path}/mine.py:x") == value


@pytest.mark.parametrize(
    ("content", "reference", "message"),
    [
        ("step = 1", "mine.py:stpe", "Did you mean 'step'"),
        ("step = 1", "mine.py", "Write .*mine.py:name"),
        ("step = 1", "other.py:step", "no file"),
        ("step = 1", "mine.py:step", "not int"),
        ("\nx = 1/0", "mine.py:x", "line 2: ZeroDivisionError"),
        ("def f(:", "mine.py:f", "SyntaxError"),
        ("raise SystemExit(0)", "mine.py:x", "must import cleanly"),
        ("", "absent.rule", "cannot read"),
    ],
)
def test_bad_references(tmp_path, content, reference, message):
    (tmp_path / "mine.py").write_text(content)
    with pytest.raises(pb.InputError, match=message):
        load_rule(f"{tmp_path}/{reference}")


def test_a_misspelt_builtin():
    with pytest.raises(pb.InputError, match="Did you mean 'heavy_ball'"):
        load_rule("heavy_bal")


def test_text_does_not_import_jax():
    script = (
        "import sys; from pbverify.loading import load_rule\n"
        f"load_rule('adam'); load_rule({GD!r}); sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
