"""Fuzz the readers with atheris: python -m tests.fuzz [--seconds N] [target ...]

Inputs that raise anything but a SympropError, or pass the limits on time or memory, are left in
build/fuzz/<target>/found. Once mended, they belong in test_findings.py.
"""

import argparse
import re
import shutil
import subprocess
import sys
import traceback
from pathlib import Path

LIMITS = ["-timeout=30", "-rss_limit_mb=4000"]


def fuzz(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["symprop"], exclude=["symprop.compiler"]):
        from tests.fuzz.targets import SEEDS, TARGETS, attempt

    target, folder = TARGETS[name], Path("build", "fuzz", name)
    corpus, found, dictionary = folder / "corpus", folder / "found", folder / "words"
    shutil.rmtree(found, ignore_errors=True)
    for made in (corpus, found):
        made.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (corpus / f"seed-{number}").write_bytes(seed)
        attempt(target, seed)  # so that imports and compiling do not count against the time limit
    # Regular expressions hide their branches from the fuzzer, so it gets their words instead.
    words = {w for seed in SEEDS[target] for w in re.findall(rb"\w{1,20}|[^\w\s]{1,4}", seed)}
    words |= {b"1e308", b"1e-320", b"nan", b"inf", b"-1", b"99999999999999999999", b"null"}
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in sorted(words))
    dictionary.write_text("".join(f'"{word}"\n' for word in escaped))

    def one_input(data):
        try:
            attempt(target, data)
        except Exception as error:  # keep one input for each place, and go on
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if "symprop" in frame.filename][-1:] or frames[-1:]
            path = found / f"{type(error).__name__}-{Path(last[0].filename).stem}-{last[0].lineno}"
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)

    options = [f"-max_total_time={seconds}", f"-dict={dictionary}", f"-artifact_prefix={found}/"]
    atheris.Setup([name, str(corpus), *options, *LIMITS, "-print_final_stats=1"], one_input)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--in-this-process", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_this_process:  # which the fuzzer ends
        return fuzz(options.targets[0], options.seconds)
    from tests.fuzz.targets import TARGETS

    failed = False
    for name in options.targets or TARGETS:
        command = ["-m", "tests.fuzz", name, f"--seconds={options.seconds}", "--in-this-process"]
        run = subprocess.run([sys.executable, *command], capture_output=True, errors="replace")
        inputs = re.search(r"number_of_executed_units: *(\d+)", run.stderr)
        found = [str(path) for path in Path("build", "fuzz", name, "found").glob("*")]
        print(f"{name}: {inputs[1] if inputs else run.stderr[-2000:]} inputs", *found, sep="\n  ")
        failed |= bool(found or run.returncode)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
