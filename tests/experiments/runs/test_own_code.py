"""A run is not continued with another class of the same name."""

import sys
from types import ModuleType

import pytest

from anomexpert.errors import InputError
from anomexpert_experiments import benchmark, fit
from anomexpert_experiments.runs.own_code import own_code

SOURCE = '''
import functools
import typing

import torch
from anomexpert_baselines import MeanNetMIL

SCALE, DEVICE = 2.0, "cpu"


def times(factor):
    return lambda method: lambda *arguments: factor * method(*arguments)


@functools.cache
def scaled(features, shift=0.0, *, floor=-9):
    return max(SCALE * features + shift, floor), DEVICE


class Pair(typing.NamedTuple):
    first: int


class Base(MeanNetMIL):
    power, warmth = 1, 7


class Mine(Base):
    """A method."""

    power, has_warned, activation = 1, False, torch.nn.ReLU

    @times(4)
    def clipped(self, low, high):
        try:
            return low.clamp(min=high)
        finally:
            pass

    @property
    def sign(self):
        return 1 if self.method_name not in {"a", "b", "c"} else -1

    @staticmethod
    @torch.no_grad()
    def sizes(bags):
        return [len(bag) for bag in bags]

    def aggregate(self, bags):
        # A comment.
        Mine.has_warned = True
        self.warmth = Pair(0)
        scaled(self.sign)
        return super().aggregate(bags)
'''


@pytest.fixture
def define(monkeypatch):
    def run_cell(source, name="edited_lab"):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        exec(source, vars(sys.modules[name]))
        return sys.modules[name].Mine

    return run_cell


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("scaled(self.sign)", "scaled(-self.sign)", True),
        ("2.0", "3.0", True),
        ("SCALE * features", "SCALE / features", True),
        ("shift=0.0", "shift=1.0", True),
        ("= 1, 7", "= 2, 7", True),
        ("= 1, 7", "= 1, 8", True),
        ("MeanNetMIL", "MaxNetMIL", True),
        ('"c"', '"d"', True),
        ("len(bag)", "sum(bag)", True),
        ("floor=-9", "floor=-8", True),
        ("min=high", "max=high", True),
        ("low, high", "high, low", True),
        ("times(4)", "times(5)", True),
        ("ReLU", "GELU", True),
        ("try:\n            return", "try: return", False),
        ('"cpu"', '"cuda:0"', False),
        ("1, False", "1, True", False),
        ("# A comment.", '"""A docstring."""\n', False),
        ("A method.", "My method.", False),
        ("class Base", "class Other(MeanNetMIL):\n    pass\n\n\nclass Base", False),
    ],
)
def test_only_what_the_class_computes_counts(define, old, new, counts):
    config = {"model": {"class_path": "edited_lab.Mine"}}
    define(SOURCE)
    before = own_code(config)
    define(SOURCE.replace(old, new))
    assert old in SOURCE and (own_code(config) != before) == counts


def test_an_unassigned_variable_and_an_unhashable_descriptor_hide_no_edit(define):
    source = """
import torch

class Setting:
    __hash__ = None

    def __get__(self, instance, owner):
        return 1

def make(with_bias):
    if with_bias:
        bias = 1
    weights = torch.ones(2)

    class Mine:
        setting = Setting()

        def run(self):
            return bias if with_bias else 2 * weights

    return Mine

Mine = make(with_bias=False)
"""
    digests = []
    for factor in ("2 *", "2 *", "3 *"):
        define(source.replace("2 *", factor))
        digests.append(own_code({"model": {"class_path": "edited_lab.Mine"}})["edited_lab.Mine"])
    assert digests[0] == digests[1] != digests[2]


def test_a_constant_counts_unless_the_module_computes_it(tmp_path, monkeypatch):
    source = "import time\nSCALE = {}\nSTART = time.time_ns()\nclass Mine:\n"
    source += "    def run(self): return SCALE, START\n"
    digests = []
    for scale in ("2", "2", "2 / 3"):
        (tmp_path / "clocked.py").write_text(source.format(scale))
        monkeypatch.syspath_prepend(tmp_path)
        digests.append(own_code({"model": {"class_path": "clocked.Mine"}}))
        del sys.modules["clocked"]
    assert digests[0] == digests[1] != digests[2]


def test_a_users_loss_counts_and_libraries_do_not(define):
    define(SOURCE)
    parts = {"criterion": "edited_lab.Mine", "optimizer": "torch.optim.AdamW"}
    arguments = {name: {"class_path": path} for name, path in parts.items()}
    arguments |= {"head_class_path": None, "class_path": "classes.txt"}
    model = {"class_path": "anomexpert.AnomExpert", "init_args": arguments}
    assert list(own_code({"model": model})) == ["edited_lab.Mine"]


@pytest.mark.slow
def test_a_class_may_be_mended_until_it_has_trained(define, tiny, tmp_path):
    options = {"out": tmp_path / "run", "config": tiny, "resume": True}
    failing = SOURCE.replace("scaled(self.sign)", "assert not (self._trainer and self.training)")
    with pytest.raises(AssertionError):
        fit(model=define(failing), **options)
    assert (tmp_path / "run/environment.json").exists()
    metrics = fit(model=define(SOURCE), **options).metrics
    assert fit(model=define(SOURCE), **options).metrics == metrics
    with pytest.raises(InputError, match=r"code of .*edited_lab\.Mine.* is not that"):
        fit(model=define(failing), **options)


@pytest.mark.slow
def test_a_study_tells_a_cell_that_ran_again_from_one_that_was_edited(define, tiny, tmp_path):
    options = {"out": tmp_path / "study", "base": tiny, "seeds": [0], "folds": 2}
    source = SOURCE.replace("@functools.cache", "")  # cloudpickle cannot send such a function.
    for _ in range(2):
        assert benchmark(methods=[define(source, "__main__")], **options).is_done
    with pytest.raises(InputError, match=r"code of .*__main__\.Mine.* is not that"):
        edited = define(source.replace("2.0", "3.0"), "__main__")
        benchmark(methods=[edited], **options | {"seeds": [1]})


def test_a_study_refuses_a_cell_whose_function_its_processes_would_not_find(define, tiny, tmp_path):
    with pytest.raises(InputError, match=r"Mine.* cannot be sent.*scaled.*in a module"):
        benchmark(methods=[define(SOURCE, "__main__")], out=tmp_path / "out", base=tiny, seeds=[0])
    assert not (tmp_path / "out").exists()
