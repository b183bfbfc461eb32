"""A call with its expected results, run on guarded memory and on each kernel in turn."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import pyops
from tests.support.backends import BACKENDS, DENSE, Layout, fortran_order

# Tuned kernels are specialised, but one that takes fewer of a test's problems is hardly tested.
_LEAST_ACCEPTED_SHARE = 0.2
# A kernel for fixed windows takes only those adaptive problems whose sizes divide, and the CPU
# unpools few overlapping windows in Fortran order.
_LEAST_RARE_SHARE = 0.1
_RARELY_ACCEPTING = ("adaptive", "unpool.cpu.fortran", "unpool_grad.cpu.fortran")
# The kernel for Fortran order has few paths of its own.
_MOST_FORTRAN_PROBLEMS = 250


@dataclass
class Problem:
    function: str
    inputs: tuple
    keywords: dict
    # One for each result, from `expectations`.
    expected: tuple
    input_layout: Layout = DENSE
    output_layout: Layout = DENSE
    note: str = ""

    def __str__(self):
        arrays = [f"{each.dtype}{list(each.shape)}" for each in self.inputs]
        keywords = [f"{name}={value!r}" for name, value in self.keywords.items()]
        call = f"{self.function}({', '.join(arrays + keywords)})"
        return f"{call} {self.note}\ninputs: {self.input_layout}\noutputs: {self.output_layout}"

    def laid_out(self, **changes):
        """The same problem with these `Layout` fields changed for every array."""
        return replace(
            self,
            input_layout=replace(self.input_layout, **changes),
            output_layout=replace(self.output_layout, **changes),
        )

    def call(self, *arrays, **keywords):
        """Return the results as a tuple, however many there are."""
        result = getattr(pyops, self.function)(*arrays, **self.keywords, **keywords)
        return result if isinstance(result, tuple) else (result,)

    def check(self, results):
        for number, (expected, got) in enumerate(zip(self.expected, results, strict=True)):
            with explained(f"result {number} of {self}"):
                expected.check(got)

    def run(self, backend):
        """Run into poisoned outputs, check everything, and return the results."""
        inputs = [backend.input(values, self.input_layout) for values in self.inputs]
        outputs = [backend.output(e.shape, e.dtype, self.output_layout) for e in self.expected]
        out = tuple(each.array for each in outputs)
        with explained(self):
            self.call(*(each.array for each in inputs), out=out if len(out) > 1 else out[0])
            results = [each.read() for each in outputs]
            for each in inputs:
                each.assert_unchanged()
        self.check(results)
        return results


@contextlib.contextmanager
def explained(subject):
    try:
        yield
    except pyops.UnsupportedError:
        raise
    except Exception as error:
        raise AssertionError(f"{error}\nin {subject}") from error


@dataclass(frozen=True)
class Kernel:
    operator: str
    name: str
    device: str

    @property
    def backend(self):
        return BACKENDS[self.device]

    def check_all(self, problems, check=Problem.run):
        """Call `check(problem, backend)` with this kernel forced, for all that it accepts."""
        if self.name.endswith(".fortran"):
            problems = [
                each.laid_out(order=fortran_order(each.inputs[0].ndim))
                for each in problems[:_MOST_FORTRAN_PROBLEMS]
            ]
        refusals = []
        with pyops.registry.use(self.name):
            for problem in problems:
                try:
                    check(problem, self.backend)
                except pyops.UnsupportedError as refusal:
                    refusals.append(f"{refusal}\nin {problem}")
        accepted = len(problems) - len(refusals)
        is_rare = any(word in self.name for word in _RARELY_ACCEPTING)
        tuned_share = _LEAST_RARE_SHARE if is_rare else _LEAST_ACCEPTED_SHARE
        share = 1 if self.name.endswith(".reference") else tuned_share
        assert accepted >= max(share * len(problems), 1), (
            f"accepted only {accepted} of {len(problems)} problems; first refusal: {refusals[:1]}"
        )


def every_kernel(*operators, but=None, only=""):
    """Parametrize a test's `kernel` over all that are registered for these operators."""
    kernels = [
        Kernel(operator, kernel.name, kernel.device)
        for operator in operators
        for kernel in pyops.registry.kernels(operator)
        if kernel.name.endswith(only) and not (but and kernel.name.endswith(but))
    ]
    params = [pytest.param(each, id=each.name, marks=_marks(each)) for each in kernels]
    return pytest.mark.parametrize("kernel", params)


def _marks(kernel):
    if kernel.device == "cuda":
        return [pytest.mark.cuda]
    # Asking the library would let a kernel that wrongly declines everything go unnoticed.
    level = kernel.name.rpartition(".")[2]
    if level.startswith("avx") and f" {level}" not in Path("/proc/cpuinfo").read_text():
        return [pytest.mark.skip(reason=f"this CPU has no {level}")]
    return []
