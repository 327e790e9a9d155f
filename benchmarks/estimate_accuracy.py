"""How far the estimate for a module that is not compiled lies from what XLA then allocates.

    python benchmarks/estimate_accuracy.py FOLDER [--chip h100|cpu] [--tuning]

XLA's answers are kept in FOLDER, since they take minutes. A GPU needs the `gpu` extra. No rule of
the estimate comes from the judged programs. Keep it so: while you change one, look only at
`--tuning`, which alone lists each program.
"""

import argparse
import json
import os
import re
import statistics
from collections import defaultdict
from pathlib import Path

os.environ["JAX_NUM_CPU_DEVICES"] = "8"

import jax
import programs
from programs import FAMILIES, judged_models, judged_science, tuning

import hlo
from hlo.analysis import estimate_memory
from hlo.jax import gpus

TUNING = programs.names(tuning, seeds=3)
JUDGED = programs.names(judged_models) + programs.names(judged_science)
REGISTERED = set()


def compiled(name, chip, folder):
    """The text before compilation, and the bytes that XLA allocates."""
    path = folder / f"{name}.{chip}.json"
    if not path.exists():
        lowered = programs.lower(
            name, jax.devices(chip) if chip == "cpu" else gpus.devices(chip, 8)
        )
        # JAX does this itself where it finds CUDA's libraries. Without it, XLA would gather.
        for solver in set(re.findall(r"@(cu\w+)\(", lowered.as_text())) - REGISTERED:
            jax.ffi.register_ffi_target_as_batch_partitionable(solver)
            REGISTERED.add(solver)
        executable = lowered.compile(None if chip == "cpu" else gpus.OPTIONS)
        use = executable.memory_analysis()
        size = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
        path.with_suffix(".hlo").write_text(executable.as_text())
        path.write_text(json.dumps([lowered.as_text(), size - use.alias_size_in_bytes]))
    return json.loads(path.read_text())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--chip", default="h100")
    parser.add_argument("--tuning", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    groups = defaultdict(list)
    for name in TUNING if options.tuning else JUDGED:
        text, truth = compiled(name, options.chip, options.folder)
        chip = None if options.chip == "cpu" else options.chip
        estimate = estimate_memory(hlo.parse(text), chip=chip)
        if not chip and estimate.target != "cpu":  # With products in bf16, it is taken for a GPU's.
            continue
        (low, high), ratio = estimate.allocated_range, estimate.allocated_bytes / truth
        if options.tuning:
            print(f"{name:24}{ratio:6.2f}  from {low / truth:.2f} to {high / truth:.2f}")
        family = name.rpartition("-")[0]
        for group in (
            "all",
            FAMILIES[family][0],
            "sharded" if estimate.sharded_over > 1 else "one device",
        ):
            groups[group].append((ratio, low <= truth <= high, high / low))
    print("| programs | count | within 25% | in the range | median high / low | worst |")
    print("| --- | --- | --- | --- | --- | --- |")
    for group, rows in groups.items():
        ratios, held, widths = zip(*rows)
        close = statistics.mean(abs(ratio - 1) <= 0.25 for ratio in ratios)
        shares = f"{close:.0%} | {statistics.mean(held):.0%} | {statistics.median(widths):.2f}"
        print(f"| {group} | {len(rows)} | {shares} | {min(ratios):.2f}x, {max(ratios):.2f}x |")


if __name__ == "__main__":
    main()
