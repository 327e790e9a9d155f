"""Times `hlo.verify`, as a multiple of the time that XLA takes to parse the same dump.

python benchmarks/verify.py [DUMP ...]
"""

import sys

from jaxlib import _hlo
from timing import best_of, dumps, geometric_mean

import hlo


def measure(text):
    """The number of instructions, the seconds that XLA parses, and the seconds that we verify."""
    module = hlo.parse(text)
    parsing, _ = best_of(lambda: _hlo.hlo_module_from_text(text))
    verifying, _ = best_of(lambda: hlo.verify(module))
    return module.instruction_count, parsing, verifying


def main(paths):
    print(f"{'dump':32} {'instructions':>12} {'XLA parse':>10} {'verify':>10} {'ratio':>6}")
    ratios = []
    for name, text in dumps(paths):
        count, parsing, verifying = measure(text)
        ratios.append(verifying / parsing)
        print(f"{name:32} {count:12,} {parsing:9.3f}s {verifying:9.3f}s {ratios[-1]:5.2f}x")
    print(f"geometric mean {geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x")


if __name__ == "__main__":
    main(sys.argv[1:])
