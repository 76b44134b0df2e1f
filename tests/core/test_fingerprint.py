import pytest

from foldwise.core.fingerprint import compute_fingerprint


def test_key_depends_on_function_body_and_globals():
    def compute_source_key(source):
        exec(source, namespace := {"__name__": "notebook"})
        return compute_fingerprint(namespace["f"])

    sources = ["k = 1\nf = lambda x: x + k", "k = 2\nf = lambda x: x + k", "k = 1\nf = lambda x: x * k"]
    assert len({compute_source_key(source) for source in sources}) == 3
    assert compute_source_key(sources[0]) == compute_source_key(sources[0])


@pytest.mark.parametrize(
    "template",
    [
        "from functools import cache\n@cache\ndef g(x): return x + {}\nf = lambda x: g(x)",
        "class G:\n  def __init__(self): self.g = lambda x: x + {}\nf = G()",
    ],
)
def test_key_depends_on_cached_functions_and_object_attributes(template):
    keys = []
    for number in (1, 2, 1):
        exec(template.format(number), namespace := {"__name__": "notebook"})
        keys.append(compute_fingerprint(namespace["f"]))
    assert keys[0] == keys[2] != keys[1]
