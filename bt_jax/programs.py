"""A JAX function as it is now: traced, with every value that it reads.

`jit` knows a function by its identity, so it misses a change to a global or to a helper.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.tree_util import Partial

from bt_jax import store


def as_array(value: Any) -> np.ndarray:
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(value) if is_key else value)


def unprinted(jaxpr: core.Jaxpr) -> Iterator[Any]:
    """The values within a program, which its text may round or leave out."""
    for equation in jaxpr.eqns:
        yield from (x.val for x in equation.invars if isinstance(x, core.Literal))
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                if isinstance(inner, core.ClosedJaxpr):
                    yield from (*inner.consts, *unprinted(inner.jaxpr))
                elif isinstance(inner, core.Jaxpr):
                    yield from unprinted(inner)


def trace(function: Callable, *arguments: Any) -> tuple[core.ClosedJaxpr, Any, str]:
    """The program, its output's shapes, and a hash of all but its outermost constants."""
    program, output = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*arguments)
    values = [as_array(value) for value in unprinted(program.jaxpr)]
    return program, output, store.digest(str(program.jaxpr), values)


def of_function(function: Callable, *arguments: Any) -> str:
    """A hash of what `function` computes for arguments of these shapes."""
    program, _, digest = trace(function, *arguments)
    return store.digest(digest, [as_array(value) for value in program.consts])


@dataclasses.dataclass(frozen=True)
class Program:
    """Equal to another that computes the same, so that `jit` compiles them once."""

    digest: str
    jaxpr: core.Jaxpr = dataclasses.field(compare=False)
    output: Any  # the structure of its result

    def __call__(self, constants: list, *arguments: Any) -> Any:
        run = core.jaxpr_as_fun(core.ClosedJaxpr(self.jaxpr, constants))
        return jax.tree.unflatten(self.output, run(*jax.tree.leaves(arguments)))


def snapshot(function: Callable, argument: Any) -> Partial:
    """A function of one argument as a pytree, whose leaves are the arrays that it reads now."""
    bound = function if isinstance(function, Partial) else Partial(function)
    program, output, digest = trace(lambda f, x: f(x), bound, argument)
    fixed = Program(digest, program.jaxpr, jax.tree.structure(output))
    return Partial(fixed, list(program.consts), jax.tree.leaves(bound))
