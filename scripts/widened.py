"""Runs a module with its bfloat16 products computed in float32: python -m scripts.widened orthoneg speed ...

On a CPU without bfloat16 units, torch's own products are so slow that they hide every other cost.
"""

import runpy
import sys

from tests.bfloat16 import quick_products

if __name__ == "__main__":
    del sys.argv[0]
    with quick_products():
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
