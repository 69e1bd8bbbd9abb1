"""Type aliases for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

Arrays = dict[str, NDArray[Any]]
