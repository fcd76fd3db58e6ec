import contextlib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from anomexpert import InputError
from anomexpert.files.yaml_files import read_yaml

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("yaml") / "config.yaml"

    def written_and_read(text, encoding="utf-8"):
        file.write_bytes(text.encode(encoding))
        return read_yaml(file)

    return written_and_read


def test_aliases_and_merges_are_written_out(read):
    text = "a: &small {lr: 0.1, seeds: [00, 07]}\nb: {<<: *small, lr: 0.2}\nc: ['010', '1:30']"
    assert read(text) == {
        "a": {"lr": 0.1, "seeds": [0, 7]},
        "b": {"lr": 0.2, "seeds": [0, 7]},
        "c": ["010", "1:30"],
    }


def chained(first, link):
    """Sixty settings, each of which refers to the one before it."""
    lines = [f"a{n}: &a{n} {link.replace('*', f'*a{n - 1}')}" for n in range(1, 60)]
    return "\n".join([f"a0: &a0 {first}", *lines])


MISTAKES = {
    "line 2: 'a' is set twice": "a: 1\na: 2",
    "sets 'a.b.c' twice": "a.b: {c: 1}\na: {b.c: 2}",
    "line 1: YAML takes 010 for a number in base 8": "epochs: 010",
    "line 1: YAML takes 1:30 for a number in base 8 or 60": "time: 1:30",
    "line 1: a value is not what it looks like": "day: 2024-13-01",
    "line 1: a setting's name must be plain text": "{[a]: 1}",
    "line 1: could not determine a constructor": "a: !!python/name:os.getcwd",
    "backslashes in single quotes": r'source: "C:\Users"',
    "a setting named True": "on: 1",
    "no `name: value` settings": "- a",
    "an alias stands for a setting that contains it": "a: &a [*a]",
    "line 1: the limit is 50 levels": "a: " + "[" * 2000 + "]" * 2000,
    "line 51: the limit is 50 levels": chained("x", "[*]"),
    "10,000 values repeated through aliases": chained("x", "[*, *, *]"),
    "line 4: the limit is 10,000 values repeated": chained("x" * 100_000, "[*, *]"),
    "limit of 2,000,000 bytes": "a: " + "x" * 2_000_000,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_or_a_limit_is_named(read, message):
    with pytest.raises(InputError, match=message):
        read(MISTAKES[message])


def test_too_many_values_are_refused(read, monkeypatch):
    monkeypatch.setattr("anomexpert.files.yaml_files.MAX_VALUES", 10)
    assert read(f"a: {[1] * 7}") == {"a": [1] * 7}
    with pytest.raises(InputError, match="the limit is 10 values"):
        read(f"a: {[1] * 8}")


NAMES = st.text().filter(lambda name: "." not in name)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner),
    max_leaves=8,
)


@seeded
@given(
    st.dictionaries(NAMES, VALUES, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_was_saved_is_read_back(read, content, encoding, newline):
    assert read(yaml.safe_dump(content, line_break=newline), encoding) == content


PIECES = [*"[]{},:?-#|>'\"\\\t\n\0 a0.", ": ", "&a ", "*a ", "<<: ", "---\n", "%YAML ", "\\U9999"]
PIECES += [f"!!{tag} " for tag in ("int", "bool", "set", "map", "omap", "binary", "timestamp")]


@settings(seeded, max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_text_gives_settings_or_a_refusal(read, pieces):
    with contextlib.suppress(InputError):
        assert all(isinstance(name, str) for name in read("a: " + "".join(pieces)))


@pytest.mark.parametrize("value", [r'"\U99999999"', "!!map a", "!!set [a]", "!!int [a]"])
def test_a_value_that_python_cannot_make_is_refused(read, value):
    with pytest.raises(InputError, match=r"config\.yaml"):
        read(f"a: {value}")
