"""The optional parts, and how to install one that is missing."""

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
    return find_spec(MODULES[extra]) is not None


def format_install_hint(extra: str, needed_by: str) -> str:
    return f"{needed_by} needs {MODULES[extra]}. To install it: pip install 'hushtune[{extra}]'"


def require(extra: str, needed_by: str) -> None:
    if not is_installed(extra):
        raise BadInput(format_install_hint(extra, needed_by))
