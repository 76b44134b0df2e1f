"""The library versions in Kaggle's image, and the build-time check that pickled user objects will load there."""

import pickle
from typing import Any

from foldwise.core.errors import UsageError
from foldwise.core.portable_pickle import pickle_portably

KAGGLE_VERSIONS = {"Python": "3.13", "scikit-learn": "1.6.1"}
MISSING_LIBRARIES = ("bitsandbytes",)  # absent from Kaggle's image; bundled as wheels
REASONS = {
    "Python": "contains a function whose source file is missing or has been edited",
    "scikit-learn": "contains a pickled estimator",
}


def pickle_for_kaggle(value: Any, subject: str, remedy: str, required_versions: dict[str, str]) -> bytes:
    """Pickle `value`, and add the pickle's library versions to `required_versions`, which the kernel checks.

    Raise UsageError if Kaggle's image has other versions. The message starts with `subject` and ends with `remedy`.
    """
    try:
        content, versions = pickle_portably(value)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(f"{subject} cannot be shipped, since it refers to an unpicklable object: {error}.") from error
    for name, version in versions.items():
        if version != KAGGLE_VERSIONS[name]:
            alternative = ", or define the function in a file or a notebook cell" if name == "Python" else ""
            raise UsageError(
                f"{subject} {REASONS[name]}, so it loads only with {name} {version}, and Kaggle has "
                f"{name} {KAGGLE_VERSIONS[name]}. Install that version{alternative}; then {remedy}."
            )
    required_versions |= versions
    return content
