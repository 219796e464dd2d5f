"""A Hypothesis strategy for small tensor programs, written as Python source.

A line is kept only if eager accepts it at two sets of sizes. Inputs are small multiples of a
quarter, so most arithmetic is exact, and only exact values reach a comparison or a rounding.
"""

import re
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from hypothesis import strategies as st

INTEGERS = ["torch.bool", "torch.uint8", "torch.int8", "torch.int32", "torch.int64"]
FLOATS = ["torch.float32", "torch.float32", "torch.float32", "torch.float64"]

# X and Y are tensors, D and E axes of X, K a small integer, S a number, B a flag,
# F and I float and integer types, and Z a tensor that must be exact.
SMOOTH = """
X + Y; X - Y; X * Y; X * Y + Y; torch.add(X, Y, alpha=2); X + S; S - X; X * S; -X; X.abs(); X.relu()
torch.maximum(X, Y); torch.minimum(X, Y); X.clamp(min=S); X.square(); X.to(F); X.clone(); X * 1
X + 0; torch.where(Z > 0, X, Y); torch.where(Z != 0, X, S); X.masked_fill(Z > 0, S); X + X.shape[D]
torch.zeros_like(X); X.new_full(Y.shape, S); torch.arange(X.shape[D]); X.type_as(X + Y)
"""
VIEWS = """
X.transpose(D, E); X.movedim(D, E); X.unsqueeze(D); X[..., None]; X.squeeze(D); X.select(D, K)
X[K:]; X[..., :K]; X[..., ::2]; X[:, 1::2]; X.narrow(D, K, 1); X.flatten(D); X.flatten(0, D)
X.view(-1); X.reshape(-1, X.shape[D]); X.reshape(X.shape[::-1]); X.unflatten(D, (1, -1))
X.contiguous(); X.detach(); X.expand(2, *X.shape); X.expand_as(X + Y); X.diagonal(K, D, E)
X.chunk(2, D)[-1]; X.unfold(D, 2, 1)
"""
MOVES = """
torch.cat([X, Y], D); torch.cat([X, X * 2], D); torch.stack([X, -X], D); X.flip(D); X.roll(K, D)
X.tril(K); X.repeat_interleave(2, D); X.tile(2); torch.nn.functional.pad(X, (1, K))
X[..., [0, -1, 0]]; X.index_select(D, torch.tensor([0, 0])); X.gather(D, (X * 0).long())
"""
REDUCTIONS = """
X.sum(); X.sum(D, keepdim=B); X.sum((D, E)); X.amax(D, B); X.amin((D, E), B); X.max(); X.cumsum(D)
X @ Y; X @ X.mT; X.mT @ X; X @ X.mT + Y; (X.mT @ X).relu(); torch.nn.functional.linear(X, Y)
X @ W(X, 3); torch.nn.functional.linear(X, W(X, 5).mT, W(X, 5)[0]); (X @ W(X, 17)) * S
"""
ROUNDED = """
X / (Y.abs() + 1); X / 3; X.mean(D, B); X.softmax(D); X.log_softmax(D); X.tanh(); X.sigmoid()
(X.abs() + 1).rsqrt(); X.var(D, correction=0, keepdim=B); torch.nn.functional.gelu(X)
"""
STEPPED = """
X > Y; X == Y; X <= S; X.to(I); X.bool(); X // (Y.abs() + 1); X % 3; X.floor(); X.sign(); X & Y
X ^ Y; ~X; X.argmax(D, B); X.any(D); X.all(); X.min(D).indices; X.sort(dim=D, stable=True).indices
"""
WRITES = """
X.add_(Y); X.mul_(S); X.sub_(S); X.copy_(Y); X.fill_(S); X.zero_(); X.neg_(); X.relu_()
X.clamp_(max=S); X.masked_fill_(Z > 0, S); X.select(D, K).copy_(Y); X[..., ::2].add_(1)
X.transpose(D, E)[K:].mul_(2); X.reshape(-1)[K].fill_(S); X.index_fill_(D, torch.tensor([0]), S)
X.add_(X.flip(D))
"""
KINDS = [SMOOTH, SMOOTH, VIEWS, VIEWS, VIEWS, MOVES, REDUCTIONS, ROUNDED, STEPPED, WRITES, WRITES]
# P is a `Python` of the program's own.
PYTHON = """
P.counted(X); X + P.table(X.shape[D]).sum(); P.attempt(lambda: X.view(-1, 2), X)
P.attempt(lambda: X + Y, X); P.attempt(lambda: X.select(D, 3), X); P.attempt(lambda: X @ Y, X)
X.reshape(np.prod(X.shape, dtype=int)); X * int(np.sqrt(X.shape[D])); X + P.poked(S)
X + torch.from_numpy(np.arange(X.shape[-1])); X * len(str(X.shape[D] * 3)); X * (type(X) is T)
X + torch.as_tensor(torch.arange(X.shape[-1]).numpy()[::-1].copy())
"""
# With one of these, a program may be refused.
UNCOMPILABLE = """
X * P.tick(); X * (P.tick() > 4); X - P.swapped(X); X + P.summed(X); X * P.drawn()
P.attempt(lambda: X if X.sum() > 0 else -X, X); P.attempt(lambda: torch.from_numpy(X.numpy()), -X)
"""
PYTHON_KINDS = [*KINDS, *[PYTHON] * 6, UNCOMPILABLE]
_LARGEST = 2000


def weight(x, columns):
    """A constant matrix to multiply by. It fixes the last size of `x`."""
    values = [[(3 * i + 5 * j) % 7 - 3 for j in range(columns)] for i in range(x.shape[-1])]
    return torch.tensor(values, dtype=x.dtype).view(x.shape[-1], columns)


class Python:
    """What models do in plain Python."""

    def __init__(self):
        self.calls, self.ticks, self.tables, self.kept = 0, 0, {}, {}
        self.generator = np.random.default_rng(0)

    def counted(self, x):
        self.calls += 1
        return x

    def tick(self):
        self.ticks += 1
        return self.ticks

    def drawn(self):
        return int(self.generator.integers(4))

    def table(self, length):
        if length not in self.tables:
            self.tables[length] = torch.arange(length)
        return self.tables[length]

    def swapped(self, x):
        before, self.kept[x.shape, x.dtype] = self.kept.get((x.shape, x.dtype), x), x.clone()
        return before

    def summed(self, x):
        return self.kept.setdefault("sum", torch.zeros(())).add_(x.sum()).clone()

    def attempt(self, function, otherwise):
        try:
            return function()
        except Exception:
            return otherwise

    def poked(self, value):
        array = np.zeros(1, np.float32)
        tensor = torch.from_numpy(array)
        array[0] = value
        return tensor


@dataclass
class Program:
    sizes: list[dict[str, int]]
    # For each input, its type and a letter for each size.
    inputs: list[tuple[str, str]]
    lines: list[str] = field(default_factory=list)
    results: list[int] | None = None
    may_be_refused: bool = False

    def source(self):
        count = len(self.inputs)
        names = [f"v{at}" for at in range(count + len(self.lines))]
        results = names if self.results is None else [names[at] for at in self.results]
        body = [
            f"    {name} = {line}" for name, line in zip(names[count:], self.lines, strict=True)
        ]
        head = f"def program({', '.join(names[:count])}):"
        return "\n".join([head, *body, f"    return [{', '.join(results)}]"])

    def function(self):
        scope = {"torch": torch, "np": np, "T": torch.Tensor, "W": weight, "P": Python()}
        exec(self.source(), scope)
        return scope["program"]

    def arguments(self, call):
        generator, made = torch.Generator().manual_seed(call), []
        for dtype, letters in self.inputs:
            shape = [self.sizes[call].get(letter, 1) for letter in letters]
            x = torch.randint(-6, 7, shape, generator=generator)
            x = x / 4 if dtype in FLOATS else x > 0 if dtype == "torch.bool" else x
            made.append(x.to(getattr(torch, dtype.removeprefix("torch."))))
        return made

    def __repr__(self):
        return f"\n# sizes {self.sizes}, inputs {self.inputs}\n{self.source()}\n"


def _run(program):
    """Every variable at each set of sizes, or None if eager refuses."""
    try:
        with warnings.catch_warnings(action="error"):
            return [program.function()(*program.arguments(call)) for call in range(2)]
    except (RuntimeError, IndexError, OverflowError, TypeError, ValueError, Warning):
        return None


def _is_tame(x):
    return x.numel() <= _LARGEST and x.ndim <= 5 and bool((x.double().abs() <= _LARGEST).all())


def _is_exact(x):
    return bool((x.double() * 64 % 1 == 0).all())


def _repeats_elements(x):
    """At these sizes or at larger ones."""
    if 0 in x.stride():
        return True
    span = x.untyped_storage().nbytes() // x.element_size()
    places = torch.arange(span).as_strided(x.shape, x.stride(), x.storage_offset())
    return places.unique().numel() < places.numel()


def _line(random, kind, runs, rounded):
    """A line of this kind, and the variables that it reads; or None if the draw is unfit."""
    count = len(runs[0])
    x = max(random.randrange(count), random.randrange(count))
    variables = {"X": x, "Y": random.randrange(count), "Z": random.randrange(count)}
    rank = max(runs[0][x].ndim, 1)
    template = random.choice(re.split(r"; |\n", kind.strip()))
    used = {name: at for name, at in variables.items() if re.search(rf"\b{name}\b", template)}
    exact = (
        used.values() if kind in (STEPPED, UNCOMPILABLE) or "long" in template else [used.get("Z")]
    )
    if not rounded.isdisjoint(exact):
        return None
    text = {name: f"v{at}" for name, at in used.items()}
    if kind is WRITES:
        if any(_repeats_elements(run[x]) for run in runs):
            return None
        # Eager leaves undefined a write that overlaps what it reads, and a cast out of range.
        if "Y" in used and any(torch._C._is_alias_of(run[x], run[used["Y"]]) for run in runs):
            text["Y"] += ".clone()"
        if "Y" in used and runs[0][used["Y"]].is_floating_point() > runs[0][x].is_floating_point():
            return None
    choices = {
        **dict.fromkeys("DE", range(-rank, rank)),
        "K": [0, 1, -1, 2],
        "S": [2, -1, 0.5, 0, 1.0, True, -1.25],
        "B": [False, True],
        "F": FLOATS,
        "I": INTEGERS[3:] if runs[0][x].is_floating_point() else INTEGERS,
    }

    def fill(match):
        return text.get(match[0]) or str(random.choice(choices[match[0]]))

    return re.sub(r"\b[XYZDEKSBFI]\b", fill, template), set(used.values())


def _build(random, kinds):
    sizes = [{name: random.choice([3, 2, 4, 1, 5, 9, 17]) for name in "abc"} for _ in range(2)]
    inputs = [
        (
            random.choice(FLOATS + FLOATS + INTEGERS),
            random.choice(["ab", "abc", "bc", "b", "a1", "1b", "ba", "bb", "a1c", "c", ""]),
        )
        for _ in range(random.randint(1, 3))
    ]
    program, rounded = Program(sizes, inputs), set()
    runs = _run(program)
    for _ in range(random.randint(4, 24)):
        kind = random.choice(kinds)
        if (found := _line(random, kind, runs, rounded)) is None:
            continue
        program.lines.append(found[0])
        longer = _run(program)
        if longer is None or not all(_is_tame(run[-1]) for run in longer):
            program.lines.pop()
            continue
        runs = longer
        program.may_be_refused |= kind is UNCOMPILABLE
        if kind is ROUNDED or rounded & found[1] or not all(_is_exact(run[-1]) for run in runs):
            for run in runs:
                rounded |= {at for at, x in enumerate(run) if torch._C._is_alias_of(x, run[-1])}
    count = len(runs[0])
    program.results = sorted({count - 1, *(random.randrange(count) for _ in range(3))})
    return program


def programs(kinds=KINDS):
    return st.randoms(use_true_random=False).map(lambda random: _build(random, kinds))
