"""SciPy's BLAS and LAPACK routines, without the import of `scipy.linalg`, which takes longer than a small fit."""

from __future__ import annotations

import ctypes

import numpy as np
from numba.extending import get_cython_function_address

from sbml_estimate.deferred_imports import defer_import

with defer_import("scipy.linalg"):
    DTRSV_ADDRESS = get_cython_function_address("scipy.linalg.cython_blas", "dtrsv")
    DPOTRF_ADDRESS = get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
    _DTRTRI_ADDRESS = get_cython_function_address("scipy.linalg.cython_lapack", "dtrtri")


def invert_cholesky_factor(matrix: np.ndarray) -> np.ndarray | None:
    """Return the inverse of the upper triangular U with `U.T @ U == matrix`, or None if there is no such U.

    A symmetric, Fortran-contiguous `matrix` is overwritten.
    """
    factor = np.asfortranarray(matrix, float)
    order, stride, status = ctypes.c_int(len(factor)), ctypes.c_int(max(len(factor), 1)), ctypes.c_int()
    common = (ctypes.byref(order), factor.ctypes.data, ctypes.byref(stride), ctypes.byref(status))
    for address, arguments in ((DPOTRF_ADDRESS, (b"U", *common)), (_DTRTRI_ADDRESS, (b"U", b"N", *common))):
        ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))(address)(*arguments)
        if status.value:
            return None
    for column in range(len(factor)):
        factor[column + 1 :, column] = 0.0
    return factor
