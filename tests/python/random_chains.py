"""Random chains of ops that cut, fill, pad and join axes with lengths, compiled against the reference mode.

Hints of what is needed go wrong where such ops meet, which the random graphs of all ops seldom make them do. Values are
read again further on, and every other chain is differentiated. usage: random_chains.py FIRST COUNT
"""

import random
import sys

import kiln
import numpy as np
from kiln import ops

OTHER_BOUND, LARGEST = 50, 4000


class Chain:
    """Each step maps the last matrix along an axis, or gives None if it does not suit."""

    def __init__(self, seed, x, other):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.lengths = [ops.length_of(x, 0), ops.length_of(other, 0)]
        self.values = [x]
        for _ in range(self.random.randint(3, 9)):
            step, axis = self.one_of(*STEPS), self.one_of(0, 0, 1)
            y = step(self, self.values[-1], axis)
            if y is not None and min(y.bounds) > 1 and np.prod(y.bounds) < LARGEST:
                self.values.append(y)

    def one_of(self, *choices):
        return self.random.choice(choices)

    def weights(self, *shape):
        return 0.2 * self.numbers.standard_normal(shape)

    def sliced(self, x, axis):
        if x.bounds[axis] < 7:
            return None
        start, step = self.random.randint(0, 3), self.one_of(1, 1, 2)
        stop = self.one_of(None, -1, self.random.randint(start + 3, x.bounds[axis]))
        return x[(slice(None),) * axis + (self.one_of(slice(start, stop, step), slice(None, start, -1)),)]

    def filled(self, x, axis):
        return ops.with_length(x, axis, None)

    def cut(self, x, axis):
        first, earlier = self.lengths[0], ops.length_of(self.one_of(*self.values), 0)
        length = self.one_of(*self.lengths, first, first + 1, first // 2, earlier)
        return ops.with_length(x, axis, ops.minimum(length, x.bounds[axis]))

    def padded(self, x, axis):
        return ops.pad(x, axis, self.one_of(0, 0, 1, 3), self.one_of(0, 1, 2, 40, 70), self.one_of(0, 0, 0.5))

    def joined(self, x, axis):
        other = self.one_of(2 * x, kiln.tanh(x), self.filled(x, axis))
        return ops.concat(self.random.sample([x, other], 2), axis)

    def mapped(self, x, axis):
        return self.one_of(kiln.cos(x), kiln.softmax(x, axis), x * kiln.tanh(0.1 * x.sum(axis, keepdims=True)))

    def added(self, x, axis):
        other = self.one_of(*self.values)
        return self.filled(self.filled(other, 0), 1) + x if other.bounds == x.bounds else None

    def moved(self, x, axis):
        return self.one_of(x.T, kiln.flip(x, axis), kiln.repeat(x, 2, axis), kiln.tril(x, 2))

    def running(self, x, axis):
        if self.one_of(False, True):
            return kiln.sin(kiln.cumsum(0.2 * x, axis))
        return kiln.scan(lambda last, row: (kiln.tanh(last + row),) * 2, kiln.zeros_like(x.sum(0)), x)[1]

    def branched(self, x, axis):
        return kiln.cond(self.lengths[1] > 10, kiln.cos, kiln.sin, x)

    def pooled(self, x, axis):
        if min(x.bounds) < 7:
            return None
        pool, window = self.one_of(ops.avg_pool, ops.max_pool), (self.one_of(2, 3), self.one_of(2, 3))
        without_ties = x + self.weights(*x.bounds)
        return pool(without_ties[None, None], window, stride=self.one_of(1, 2, 3), padding=self.one_of(0, 1))[0, 0]

    def convolved(self, x, axis):
        if x.bounds[0] < 7:
            return None
        taps, options = self.weights(6, x.bounds[1], 3), {"stride": self.one_of(1, 2), "padding": self.one_of(0, 1, 2)}
        return ops.conv_with(x.T[None], taps, None, **options)[0].T

    def multiplied(self, x, axis):
        if x.bounds[0] < 40 and self.one_of(False, True):
            return kiln.tanh(0.2 * x @ x.T)
        return kiln.tanh(x @ self.weights(x.bounds[1], self.one_of(3, 17)))

    def indexed(self, x, axis):
        size, x = x.bounds[axis], self.filled(x, axis)
        places = np.array([size - 1, 0, 1, size // 2, 1])
        taken = ops.gather(x, places, axis)
        if self.one_of(False, True):
            return taken
        places = np.broadcast_to(np.expand_dims(places, 1 - axis), taken.bounds)
        return ops.scatter_add(kiln.cos(x), places, taken, axis)


STEPS = 2 * [Chain.sliced, Chain.filled, Chain.cut, Chain.padded, Chain.mapped] + [
    *(Chain.joined, Chain.added, Chain.moved, Chain.running, Chain.branched),
    *(Chain.pooled, Chain.convolved, Chain.multiplied, Chain.indexed),
]


def function_of(seed):
    def results(x, other):
        chain = Chain(seed, x, other)
        return chain.values[-1], kiln.sin(chain.one_of(*chain.values)).sum()

    def gradient(x, other):
        return kiln.value_and_grad(lambda x: sum(kiln.sin(y).sum() for y in results(x, other)))(x)

    return results if seed % 2 else gradient


def check(seed):
    """Returns how many sizes were compared. The first is the bound, which leaves its values in the workspace."""
    drawn = random.Random(-seed)
    least, rows, columns = drawn.choice([0, 1, 1, 4]), drawn.choice([12, 33, 100]), drawn.choice([2, 3, 8, 20])
    lengths = {"x": {0: ("rows", least, rows)}, "other": {0: ("count", 0, OTHER_BOUND)}}
    if is_ragged := drawn.random() < 0.3:
        lengths["x"][1] = ("columns", 1, columns)
    modes = ("reference", "fused", "eager")[: 2 + (seed % 3 == 0)]
    reference, *compiled = (kiln.jit(function_of(seed), lengths=lengths, mode=mode) for mode in modes)

    compared = 0
    for size, count in ((rows, OTHER_BOUND), (drawn.randint(4, rows), drawn.randint(0, 50)), (5, 7), (least, 20)):
        width = drawn.randint(1, columns) if is_ragged and size < rows else columns
        arguments = np.random.default_rng(size).standard_normal((size, width)), np.zeros(count)
        try:
            wanted = reference(*arguments)
        except kiln.RunError:
            continue
        for f in compiled:
            for got, want in zip(f(*arguments), wanted, strict=True):
                np.testing.assert_allclose(got, want, 1e-7, 1e-7, err_msg=f"seed {seed}, {size} rows", strict=True)
        compared += 1
    return compared


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    compared = sum(map(check, range(first, first + count)))
    print(f"{compared} sizes of {count} chains agree")
    sys.exit(compared < 3 * count)
