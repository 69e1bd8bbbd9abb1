"""The optional dependencies (pip extras), and how to install one that is missing."""

from importlib.util import find_spec

from hushtune.base.errors import BadInput

MODULES = {
    "datastore": "faiss",
    "federate": "rouge_score",
    "finetune": "opacus",
    "plot": "matplotlib",
    "ray": "prefect_ray",
    "tables": "mbi",
}


def is_installed(extra: str) -> bool:
    """Tell whether the library of a pip extra, such as `ray`, can be imported."""
    return find_spec(MODULES[extra]) is not None


def format_install_hint(extra: str, needed_by: str) -> str:
    """Return a message that says what needs a pip extra, and how to install it."""
    return f"{needed_by} needs {MODULES[extra]}. To install it: pip install 'hushtune[{extra}]'"


def require(extra: str, needed_by: str) -> None:
    """Raise `BadInput`, with the command that installs it, unless a pip extra is installed."""
    if not is_installed(extra):
        raise BadInput(format_install_hint(extra, needed_by))
