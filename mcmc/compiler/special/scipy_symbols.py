"""LLVM symbols for SciPy's scalar special functions."""

import llvmlite.binding as llvm
from numba.extending import get_cython_function_address

SPECIAL_FUNCTIONS = {
    **{
        f"scipy_{name}": name
        for name in ["beta", "betaln", "binom", "gammainc", "gammaincc", "gammaln", "i0", "i0e", "i1e", "ndtri"]
    },
    **{f"scipy_{name}": f"__pyx_fuse_0{name}" for name in ("betainc", "betaincc", "erfinv")},
    **{f"scipy_{name}": f"__pyx_fuse_1{name}" for name in ("gamma", "psi")},
}
"""Maps LLVM symbols to the double-precision functions of `scipy.special.cython_special`.

Each takes Cython's `skip_dispatch` flag as its last argument.
"""


def link_symbol(symbol: str) -> None:
    llvm.add_symbol(symbol, get_cython_function_address("scipy.special.cython_special", SPECIAL_FUNCTIONS[symbol]))
