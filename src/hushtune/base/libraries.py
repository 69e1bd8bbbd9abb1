"""Checks that the installed libraries work, before any budget is spent on a run that needs them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import metadata

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hushtune.base.errors import BadInput, HushtuneError

NUMERICS = ("dp-accounting", "numba", "numpy", "pyarrow", "safetensors", "scikit-learn", "scipy")
LANGUAGE_MODELS = ("accelerate", "huggingface-hub", "tokenizers", "torch", "transformers")
EMBEDDING = (*NUMERICS, *LANGUAGE_MODELS, "sentence-transformers")
TUNING = (*NUMERICS, *LANGUAGE_MODELS, "datasets", "peft", "trl")


def check_versions(names: Iterable[str]) -> None:
    """Raise `BadInput` unless each named library is installed at a version that hushtune admits.

    pip only warns when a later install moves a library out of its range.
    """
    requirements = [Requirement(line) for line in metadata.requires("hushtune") or ()]
    ranges = {requirement.name: requirement.specifier for requirement in requirements}
    for name in names:
        # An editable install keeps the requirements that it was made with, which may lack a newer name.
        admitted = ranges.get(name, SpecifierSet())
        try:
            installed = metadata.version(name)
        except metadata.PackageNotFoundError:
            installed = None
        # A vendor's build, such as 2.13.0a0+nv, counts as the release that it was made from.
        if installed is None or Version(installed).base_version not in admitted:
            found = f"{name} {installed} is installed" if installed else f"{name} is not installed"
            needed = f"{name}{admitted}"
            raise BadInput(f"{found}, and hushtune needs {needed}. To install it: pip install '{needed}'")


@contextmanager
def reporting_library_failure(work: str) -> Iterator[None]:
    """Turn any library's error inside the `with` block into a one-line `BadInput` about the installation.

    The message quotes the error, so the block must work on made-up data only.
    """
    try:
        yield
    except HushtuneError:
        raise
    except Exception as error:
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        raise BadInput(
            f"{work} does not work with the installed libraries, so nothing was spent. Install hushtune into "
            f"a new environment. A trial on made-up data ended in {reason}"
        ) from error
