"""The time and the peak memory of one Adam step of a BERT-like ONNX model: lora_step.py MODEL [RANK [PATTERN]]"""

import resource
import sys
import time

import kiln
import numpy as np

ROWS, TOKENS, STEPS = 4, 64, 8


def main(path: str, rank: str | None = None, pattern: str | None = None) -> None:
    model = kiln.load(path).lora(int(rank), pattern=pattern) if rank else kiln.load(path)
    ids = np.random.default_rng(0).integers(1000, 20000, (ROWS, TOKENS))
    feed = ids, np.ones_like(ids), np.zeros_like(ids)
    step = kiln.jit(lambda feed: kiln.adam(kiln.square(model(*feed).mean(1) - 1).mean(), 1e-4), threads=1)

    seconds = []
    for _ in range(1 + STEPS):
        start = time.process_time()
        step(feed)
        seconds.append(time.process_time() - start)
    print(f"{min(seconds) * 1e3:.0f} ms a step, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
