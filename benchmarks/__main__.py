"""`python -m benchmarks [SUITE]... [SIZE]...` runs those suites on those sizes, or all, on one core."""

import os
import sys

SIZES = "small", "ml-1m", "large"


def main(asked: list[str]) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"

    from benchmarks import commands, memory, preparation, serving, training
    from benchmarks.harness import show
    from orchestrator.training.process import set_up_for_training

    suites = {
        "walks": training.walks,
        "steps": training.steps,
        "catalogue": training.catalogue,
        "memory": memory.run,
        "evaluation": training.evaluation,
        "preparation": preparation.run,
        "serving": serving.run,
        "startup": commands.startup,
        "sweep": commands.sweep,
    }
    if unknown := set(asked) - {*suites, *SIZES}:
        sys.exit(f"'{min(unknown)}' is no suite or size. Choose from: {', '.join([*suites, *SIZES])}.")
    print(f"{'':52} {'ours ± spread, peak':26}| ratio, peer")
    # The peers get the same switches as we do: one thread, no denormals, and memory kept between steps.
    with commands.on_cores(1), set_up_for_training("cpu", 1):
        for name in [name for name in suites if name in asked] or suites:
            for size in [size for size in SIZES if size in asked] or SIZES:
                for comparison in suites[name](size):
                    show(comparison)


if __name__ == "__main__":
    main(sys.argv[1:])
