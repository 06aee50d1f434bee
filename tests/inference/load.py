"""Time a model's server and command, and check 500 answers given to 16 clients at once.

python -m tests.inference.load RUN/model FOLDER_OF_JPEGS
"""

import io
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import requests

from tests.helpers import script
from tests.inference.test_app import serving


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main(model, folder):
    files = sorted(folder.rglob("*.jpg"))
    files = files[:: len(files) // 50][:50]
    table = pd.read_csv(io.StringIO(script("predict", f"--model={model}", *files).stdout))
    _, start = timed(script, "predict", f"--model={model}", files[0])
    print(f"predict.py, second start: {start:.1f} s")
    with serving(model) as (url, process), ThreadPoolExecutor(16) as pool:

        def ask(number):
            reply = requests.post(
                f"{url}/api/predict", files={"file": files[number % 50].read_bytes()}, timeout=60
            )
            return max(
                abs(p - table[f"p_{c}"][number % 50])
                for c, p in reply.json()["probabilities"].items()
            )

        seconds = [timed(ask, number)[1] for number in range(50)]
        print(f"warm request: median {np.median(seconds):.3f} s, longest {max(seconds):.3f} s")
        for _ in range(5):
            error, memory = (
                max(pool.map(ask, range(100))),
                psutil.Process(process.pid).memory_info().rss,
            )
            print(f"100 requests: largest difference {error:.0e}, {memory >> 20} MiB")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
