"""The one loop: a field, seen through a forward model, is fitted to data under a loss. It knows nothing of sonar."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.tree_util import Partial

from jsas import parallel
from jsas.errors import DivergedError, InputError
from jsas.pytree import Array, Pytree, traced

CHUNK = 25  # the most steps in one compiled scan


class Unknowns(NamedTuple):
    """Parameters for a `Problem` whose forward model has unknowns too, and is called as `forward(scene, unknowns)`."""

    field: Any
    forward: Any


def unpacked(params: Any) -> tuple:
    """The field's parameters, and then the forward model's if it has any."""
    return params if isinstance(params, Unknowns) else (params,)


class Problem(Pytree):
    """The objective `loss(forward(field(params))) + weight · prior(field(params))`.

    Operators and the other built-in parts are pytrees. Bind arrays to plain functions with `jax.tree_util.Partial`.
    They are then arguments of the compiled loop, not constants in it, so new data of the same shape compiles nothing,
    and problems can be stacked for `fit_many`. A part with a method `draw(step)` is replaced by what that returns,
    which is how batches are drawn.
    """

    field: Callable[[Any], Any]
    forward: Callable[..., Array]
    loss: Callable[[Array], Array]
    prior: Callable[[Any], Array] | None = None
    weight: Array | float = 1.0

    def predict(self, params: Any) -> Array:
        """The data that the field's scene would give."""
        own, *unknowns = unpacked(params)
        return self.forward(self.field(own), *unknowns)

    def __call__(self, params: Any, step: Array) -> Array:
        """The objective's value. Any callable like this one can be fitted."""
        forward, loss, prior = (
            part.draw(step) if part is not None and hasattr(part, "draw") else part
            for part in (self.forward, self.loss, self.prior)
        )
        own, *unknowns = unpacked(params)
        scene, penalty = self.field.relaxed(own) if hasattr(self.field, "relaxed") else (self.field(own), 0.0)
        value = loss(forward(scene, *unknowns)) + penalty  # type: ignore[misc]
        return value if prior is None else value + self.weight * prior(scene)


class State(NamedTuple):
    """All that the loop carries from step to step."""

    params: Any
    optimizer: Any
    step: Array


class Fit(NamedTuple):
    """The fitted parameters, and the loss before each step: [steps], or [steps, problems] from `fit_many`."""

    params: Any
    losses: Array


class Monitor:
    """Watches the fits of a job, each of which has its own `name`. Subclass it for a progress bar or a checkpoint."""

    def begin(self, name: str, state: State, steps: int) -> tuple[State, np.ndarray | None]:
        """The state to start from, and the losses so far if resuming."""
        return state, None

    def pause(self, name: str, step: int) -> int:
        """The most steps to take before the next call of `advance`."""
        return CHUNK

    def advance(self, name: str, state: State, losses: np.ndarray) -> None:
        """Called after each chunk."""

    def end(self, name: str, state: State, losses: np.ndarray) -> None:
        """Called once a fit is over, with no optimiser in its state."""


def as_pytree(tree: Any) -> Any:
    """Wraps bare functions so that they can cross `jit`."""
    return jax.tree.map(lambda leaf: Partial(leaf) if callable(leaf) else leaf, tree)


def _split(params: Any) -> Any:
    """Complex leaves as pairs of reals, on which every optimiser is right with no conjugation."""
    return jax.tree.map(lambda x: (x.real, x.imag) if jnp.iscomplexobj(x) else x, params)


def _join(like: Any, parts: Any) -> Any:
    return jax.tree.map(lambda x, part: lax.complex(*part) if jnp.iscomplexobj(x) else part, like, parts)


def init(params: Any, optimizer: optax.GradientTransformation) -> State:
    """The state before the first step."""
    state = State(
        params, optimizer.init(params if hasattr(optimizer, "step") else _split(params)), jnp.zeros((), jnp.int32)
    )
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), state)  # weak types would compile twice


def step(
    state: State, objective: Callable, optimizer: optax.GradientTransformation, axis_name: str | None = None
) -> tuple[State, Array]:
    """One update, and the loss before it. Under `pmap`, `axis_name` averages the objective over devices.

    In place of an optax optimiser, a solver may be given whose own `step` works on the `Problem` itself.
    """
    if hasattr(optimizer, "step"):
        params, memory, loss = optimizer.step(*state, objective)
        return _like(state, State(params, memory, state.step + 1)), loss

    def value(parts: Any) -> Array:
        own = objective(_join(state.params, parts), state.step)
        return own if axis_name is None else _mean_over_devices(own, axis_name)

    def averaged(parts: Any) -> Array:
        return value(parts if axis_name is None else _shared(parts, axis_name))

    parts = _split(state.params)
    if optax.tree.get(state.optimizer, "grad") is None:
        loss, grad = jax.value_and_grad(averaged)(parts)
    else:  # a line search has already been here
        loss, grad = optax.value_and_grad_from_state(averaged)(parts, state=state.optimizer)
    update = optax.with_extra_args_support(optimizer).update
    updates, after = update(grad, state.optimizer, parts, value=loss, grad=grad, value_fn=averaged)
    if (lowest := optax.tree.get(after, "lowest")) is not None:  # a trial step that went too far is no divergence
        loss = jnp.where(jnp.isfinite(loss), loss, lowest)
    return _like(state, State(_join(state.params, optax.apply_updates(parts, updates)), after, state.step + 1)), loss


def _like(before: State, after: State) -> State:
    """With its types unchanged, as a loop needs, whatever was promoted in 64-bit mode."""
    return jax.tree.map(lambda old, new: jnp.asarray(new, jnp.result_type(old)), before, after)


def _mean_over_devices(value: Array, axis_name: str) -> Array:
    """The mean's value, with the gradient of this device's own term."""
    return value + lax.stop_gradient(lax.pmean(value, axis_name) - value)


@partial(jax.custom_vjp, nondiff_argnums=(1,))
def _shared(parts: Any, axis_name: str) -> Any:
    """The identity, whose gradient is averaged over devices, inside a line search too."""
    return parts


_shared.defvjp(lambda parts, _: (parts, None), lambda axis_name, _, grad: (lax.pmean(grad, axis_name),))


def _step_many(spread: bool, state: State, objectives: Any, optimizer: Any, *shared: Any) -> tuple[State, Array]:
    def together(rows: tuple, count: Array, optimizer: Any, *shared: Any) -> tuple:
        def one(params: Any, memory: Any, objective: Callable) -> tuple:
            after, loss = step(State(params, memory, count), objective(*shared) if shared else objective, optimizer)
            return after.params, after.optimizer, loss

        if len(jax.tree.leaves(rows)[0]) > 1:
            return jax.vmap(one)(*rows)
        # Under vmap both sides of a branch run, which a single problem need not pay for.
        return jax.tree.map(lambda x: x[None], one(*jax.tree.map(lambda x: x[0], rows)))

    run: Callable = partial(parallel.map_rows, together, check=False) if spread else together
    params, memory, losses = run((state.params, state.optimizer, objectives), state.step, optimizer, *shared)
    return State(params, memory, state.step + 1), losses


_STEP_MANY = {spread: partial(_step_many, spread) for spread in (False, True)}


@partial(jax.jit, static_argnums=(0, 1))
def _chunk(advance: Callable, shape: tuple, state: State, until: Array, *arguments: Any) -> tuple[State, Array]:
    """Up to CHUNK steps. One program serves every length, so pausing cannot change the result."""

    def go(state: State) -> tuple[State, Array]:
        after, loss = advance(state, *arguments)
        return after, loss.astype(jnp.float32)

    def body(state: State, _: None) -> tuple[State, Array]:
        return lax.cond(state.step < until, go, lambda state: (state, jnp.zeros(shape, jnp.float32)), state)

    # A state restored from a checkpoint is replicated; keeping it so gives both the same program.
    return parallel.replicated(lax.scan(body, parallel.replicated(state), length=CHUNK))


def _settled(losses: np.ndarray, tolerance: float) -> bool:
    if not tolerance or not len(losses) or len(losses) % CHUNK:
        return False
    lowest = losses.min(0)
    return bool((losses[: -CHUNK // 2].min(0) - lowest <= tolerance * abs(lowest)).all())


def _outcome(state: State) -> Any:
    """The parameters, or for an optimiser that makes trial steps, the last ones that it `accepted`."""
    accepted = optax.tree.get(state.optimizer, "accepted")
    return state.params if accepted is None else _join(state.params, accepted)


def _traced_fit(objective: Callable, params: Any, optimizer: Any, steps: int) -> Fit:
    """One scan. Its derivative is that of its steps, or of the minimum itself where a line search has found that."""

    def scan(params: Any) -> tuple[State, Array]:
        return lax.scan(lambda state, _: step(state, objective, optimizer), init(params, optimizer), length=steps)

    def minimum(start: Any, solve: Callable) -> tuple[Any, Any]:
        def slope(parts: Any) -> Any:
            return jax.grad(lambda own: objective(_join(start, own), steps))(parts)

        def invert(hessian: Callable, vector: Any) -> Any:
            solve = partial(jax.scipy.sparse.linalg.cg, tol=1e-5, maxiter=max(10 * steps, 200))
            return lax.custom_linear_solve(hessian, vector, lambda *system: solve(*system)[0], symmetric=True)

        parts, more = lax.custom_root(slope, _split(start), lambda _, parts: solve(parts), invert, has_aux=True)
        return _join(start, parts), more

    def searched(parts: Any) -> tuple[Any, Array]:
        state, history = scan(_join(params, parts))
        return _split(state.params), history

    if optax.tree.get(init(params, optimizer).optimizer, "grad") is not None:  # optax's searches have no derivative
        return Fit(*minimum(jax.tree.map(jnp.asarray, params), searched))
    state, history = scan(params)
    if (converged := optax.tree.get(state.optimizer, "converged")) is None:
        return Fit(_outcome(state), history)
    exact, _ = minimum(lax.stop_gradient(_outcome(state)), lambda parts: (parts, None))
    return Fit(jax.tree.map(partial(jnp.where, converged), exact, _outcome(state)), history)


def _run(
    advance: Callable,
    shape: tuple,
    state: State,
    arguments: tuple,
    steps: int,
    tolerance: float,
    monitor: Any,
    name: str,
) -> Fit:
    if not isinstance(steps, int | np.integer) or steps < 0:
        raise InputError(f"`steps` is {steps!r}. Give a whole number.")
    monitor = monitor or Monitor()
    state, saved = monitor.begin(name, state, steps)
    losses = np.zeros((0, *shape), np.float32) if saved is None else saved
    while (done := len(losses)) < steps and not _settled(losses, tolerance):
        count = min(CHUNK - done % CHUNK, steps - done, monitor.pause(name, done))
        state, latest = _chunk(advance, shape, state, done + count, *arguments)
        losses = np.concatenate([losses, parallel.to_host(latest)[:count]])
        if not np.isfinite(losses).all():
            raise DivergedError(
                f"{name}: the loss is not finite at step {np.argwhere(~np.isfinite(losses))[0, 0]}. "
                "Check the data for NaNs, or lower the learning rate."
            )
        monitor.advance(name, state, losses)
    params = _outcome(state)
    monitor.end(name, State(params, None, state.step), losses)
    return Fit(params, losses)


def _tried(objective: Callable, params: Any) -> Any:
    """What a plain function has closed over, which may be traced. Built-in parts hold all theirs as leaves."""
    plain = [part for part in jax.tree.leaves(objective, lambda x: isinstance(x, Partial)) if isinstance(part, Partial)]
    return (
        jax.make_jaxpr(objective)(params, np.int32(0)).consts
        if any(getattr(p.func, "__closure__", None) for p in plain)
        else ()
    )


def fit(
    objective: Callable,
    params: Any,
    optimizer: optax.GradientTransformation,
    steps: int,
    *,
    tolerance: float = 0.0,
    monitor: Monitor | None = None,
    name: str = "fit",
) -> Fit:
    """Minimises `objective(params, step)`, such as a `Problem`, over real or complex parameters.

    Called directly it runs in compiled chunks, tells the monitor of each, raises `DivergedError` if the loss stops
    being finite, and ends early once half a chunk lowers the loss by less than `tolerance` of itself. Under `jit`,
    `vmap` or `grad` it is a single `lax.scan` of all the steps.

    >>> problem = Problem(field=lambda p: p, forward=lambda x: 2 * x, loss=lambda y: abs(y - 1j) ** 2)
    >>> complex(fit(problem, jnp.complex64(0), optax.sgd(0.125), 1).params)
    0.5j
    """
    objective, optimizer = as_pytree(objective), as_pytree(optimizer)
    if traced(state := _init(params, optimizer), objective, optimizer, _tried(objective, params)):
        return _traced_fit(objective, params, optimizer, steps)
    return _run(step, (), state, (objective, optimizer), steps, tolerance, monitor, name)


def stack(trees: list[Any]) -> Any:
    """Problems or parameters of one structure, along a new first axis."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *as_pytree(trees))


def fit_many(
    objectives: Any,
    params: Any,
    optimizer: optax.GradientTransformation,
    steps: int,
    *,
    shared: tuple = (),
    spread: bool = True,
    tolerance: float = 0.0,
    monitor: Monitor | None = None,
    name: str = "fit",
) -> Fit:
    """`fit` for each of a `stack` of objectives and parameters, in one compiled program, under `vmap`.

    If arguments are `shared`, each is first called with them, and returns its objective.
    They are spread over the devices, unless `spread` is false,
    which leaves the devices to the operators within.
    """
    objectives, optimizer, shared = as_pytree((objectives, optimizer, shared))
    if traced(state := _init_many(params, optimizer), objectives, optimizer, shared):
        fits = jax.vmap(lambda own, start: _traced_fit(own(*shared) if shared else own, start, optimizer, steps))(
            objectives, params
        )
        return Fit(fits.params, fits.losses.T)
    shape, arguments = jax.tree.leaves(params)[0].shape[:1], (objectives, optimizer, *shared)
    return _run(_STEP_MANY[spread], shape, state, arguments, steps, tolerance, monitor, name)


_init = jax.jit(init)
_init_many = jax.jit(jax.vmap(init, (0, None), State(0, 0, None)))  # type: ignore[arg-type]
