"""What a fingerprint sees, and what it overlooks on purpose."""

import pytest

from beamcli.provenance.fingerprint import fingerprint

SPELLINGS = [
    "def f(): return NUMBER",
    "def f(x=NUMBER): return x",
    "K = [NUMBER]\ndef g(): return K\ndef f(): return [g() for _ in K]",
    "def make(k): return lambda: k\nf = make(NUMBER)",
    "import functools\n@functools.cache\ndef f(): return NUMBER",
    "import contextlib\n@contextlib.contextmanager\ndef f(): yield NUMBER",
    "import functools\nf = functools.partial(max, NUMBER)",
    "import types\nm = types.ModuleType('m')\nm.K = NUMBER\ndef f(): return m.K",
    "import numpy as np\nW = np.full((3, 3), NUMBER)[::2]\ndef f(): return W",
    "import enum\nclass E(enum.Enum): A = NUMBER\ndef f(): return E.A",
    "class f:\n    @classmethod\n    def g(cls): return NUMBER",
    "class f:\n    @staticmethod\n    def g(): return NUMBER",
    "class f:\n    @property\n    def g(self): return NUMBER",
    "class Base: k = {NUMBER}\nclass f(Base): pass",
    "class C: pass\nf = C()\nf.me, f.k = f, {'a': NUMBER}",
]


def printed(source):
    exec(source, scope := {"__name__": "scratch"})
    return fingerprint(scope["f"])


@pytest.mark.parametrize("source", SPELLINGS)
def test_a_constant_counts_wherever_it_stands(source):
    one, again, two = (printed(source.replace("NUMBER", number)) for number in "112")
    assert one == again != two


def test_words_for_people_do_not_count():
    source = "def f(x: 'WORD' = 1):\n    'WORD'\n    return x"
    assert printed(source) == printed("\n# A comment\n" + source.replace("WORD", "other"))
