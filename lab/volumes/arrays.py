"""The arrays that callers pass from Python: NumPy's, or tensors on any device."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_array(array: Any) -> NDArray[Any]:
    """The values as a NumPy array, uncopied where they can be. A tensor is known by its methods, not by an import."""
    if hasattr(array, "detach"):
        tensor = array.detach().cpu()
        # NumPy has no bfloat16, which mixed precision gives.
        return np.asarray(tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor)
    return np.asarray(array)
