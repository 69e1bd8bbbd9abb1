"""The process in which `hushtune audit` runs one pipeline's commands. It is no command for users.

The audit replaces the mechanisms' answers and the random ids. It must not do that in a process which could
also be making a real release.
"""

import gc
import pickle
import sys
from pathlib import Path

from hushtune.base.errors import HushtuneError
from hushtune.cli import main


def audit_into_folder(pipeline: str, folder: Path, trials: int, risk: float) -> None:
    """Audit a pipeline's whole runs, and write the findings, or the error that stopped them, to `folder`."""
    from hushtune.operations.audit.suite import RESULT_FILE
    from hushtune.operations.audit.whole_runs import audit_whole_runs

    result: object
    try:
        result = audit_whole_runs(pipeline, folder, main, trials, risk)
    except HushtuneError as error:
        result = str(error)
    (folder / RESULT_FILE).write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    # As the command does, for the sake of torch's many objects.
    gc.set_threshold(100_000)
    audit_into_folder(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
