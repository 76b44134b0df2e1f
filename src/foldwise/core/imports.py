"""Hides optional packages from a library that would otherwise import or check them."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


@contextmanager
def hide_packages(names: Iterable[str]) -> Iterator[None]:
    """Within this context, the packages in `names` appear not to be installed."""
    originals = {name: sys.modules.get(name) for name in names}
    sys.modules.update(dict.fromkeys(originals))  # type: ignore[arg-type]  # an entry of None makes its import fail
    try:
        yield
    finally:
        for name, module in originals.items():
            del sys.modules[name]
            if module:
                sys.modules[name] = module
