"""Adam that chooses each entry's step size, and runs until the parameters stop moving.

It runs in rounds, which grow longer. Each starts from the last one's average (Polyak and Ruppert). Von Neumann's ratio
of an entry's path is 2 if it only jitters about one place, and near 0 if it travels. That holds at any scale, so the
ratio sets the next step size: as in Kesten's rule, steps grow while they agree, and shrink once they turn back.
"""

from __future__ import annotations

import numpy as np

from envdiff.base.fits import Finding
from envdiff.base.values import Array
from envdiff.fitting.history import History
from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import Step
from envdiff.fitting.steps.job import Job, schedule_steps
from envdiff.fitting.steps.pricing import price
from envdiff.fitting.steps.rounds import STRETCHES, OwnRates, Round, Rounds
from envdiff.fitting.steps.scoring import loss_of, validation_of

_FIRST_RATE = 0.01  # of an entry's start
_STEADY_RATIO = 0.8  # keeps its step size: the entry forgets where it was within about one stretch
_MOST_SHRINKING = 5  # of a step size in one round. The ratio itself limits growth to about 16
_LONGEST_STEP = 4  # in standard errors, which is the path's own spread. Longer steps in a narrow valley only bounce

_TRAVELLING_RATIO = 0.12  # a straight path has 0.05
_STANDARD_ERRORS = 6  # by which noise may shift an average. Generous, since stretches are few and not independent
_CALMING = 3  # an error that falls by this factor in a round came from the steps, not from the draws
_STILL, _EXACT = 1e-6, 1e-10  # relative to an entry: a move that does not count, and one that is mere rounding
_AS_GOOD_AS_ZERO = 1e-6  # relative to its start
_FALSE_ALARMS = 0.05  # the share of a parameter's entries that noise may flag as moving
_ROUNDS_OF_A_TRUE_ALARM = 4  # noise hardly ever flags one entry this often in a row

_ROUNDS_OF_ONE_LENGTH, _MOST_ROUNDS = 3, 100
# A round is long enough once it averages this many steps of each entry, which leaves 0.6% of one draw's noise.
ENOUGH_STEPS = 2**15
ENOUGH_SECONDS, _FEWEST_EPOCHS = 0.5, 64  # or, in a large job, once it has reached both of these
_PATIENCE = 48  # the fit gives up after the work of this many such rounds


def settle(problem: Problem, step: Step) -> Outcome:
    priced = price(problem, step, max(_FEWEST_EPOCHS, ENOUGH_STEPS / problem.training_count), updates=True)
    job = Job(problem, priced, schedule_steps(problem, priced), OwnRates.fields)
    history = History(problem, _MOST_ROUNDS, job.state.values, is_open_ended=True, counts_rounds=True)
    with job.running(history), np.errstate(all="ignore"):
        touched, restless = _run_rounds(job, history)
    findings = []
    if restless and not history.was_stopped:
        names = ", ".join(f"`{name}`" for name in restless)
        cure = "If the loss has no minimum, add bounds or a penalty. If it has, start nearer to it, or centre the data."
        findings.append(Finding("not_converged", f"Adam did not settle: {names} kept moving. {cure}"))
    converged = False if findings else None
    return Outcome("adam", job.engine, history, job.state.values(), job.is_used, touched, converged, tuple(findings))


def _run_rounds(job: Job, history: History) -> tuple[list[Array], list[str]]:
    """Leaves the answer in the job's state. Gives the entries touched, and the parameters that still move."""
    parameters, rounds, validation = job.problem.parameters, Rounds(job, history), validation_of(job)
    lower, upper = job.problem.bounds()
    start = np.concatenate([each.start for each in parameters])
    unit = np.where(start == 0, 1, np.abs(start))
    rates, alarms, touched = _FIRST_RATE * unit, np.zeros(len(start), int), np.zeros(len(start), bool)
    stretch_epochs, before = 1, None
    while True:
        last = rounds.run(start, rates, stretch_epochs)
        size = np.maximum(np.abs(last.average), _AS_GOOD_AS_ZERO * unit)
        touched |= last.steps > 0
        start = _next_start(last, lower, upper, size)
        job.state.set_values(rounds.split(start))
        history.add(last.means[None], loss_of(validation, history))

        alarms = np.where(_is_moving(last, before or last, size), alarms + 1, 0)
        restless = [
            str(parameter.variable)
            for parameter, own in zip(parameters, rounds.split(alarms), strict=True)
            if np.count_nonzero(own) > _FALSE_ALARMS * len(own) or own.max(initial=0) >= _ROUNDS_OF_A_TRUE_ALARM
        ]
        epochs = STRETCHES * stretch_epochs
        enough = _enough_epochs(last.steps / epochs, rounds.descent.epoch_seconds)
        has_settled = epochs >= enough and not restless and history.done >= _ROUNDS_OF_A_TRUE_ALARM
        if has_settled or history.was_stopped or rounds.epochs >= _PATIENCE * enough or history.done == _MOST_ROUNDS:
            return rounds.split(touched), restless
        rates, before = _next_rates(last, rates, size), last
        if epochs < enough and (not restless or history.done % _ROUNDS_OF_ONE_LENGTH == 0):
            stretch_epochs *= 2


def _next_start(last: Round, lower: Array, upper: Array, size: Array) -> Array:
    """The average, but for an entry that is on its way. One that stayed on a bound is spared the rounding of a sum."""
    is_held = ((last.final == lower) | (last.final == upper)) & (np.abs(last.final - last.average) <= _EXACT * size)
    start = np.select([is_held, last.ratio < _TRAVELLING_RATIO], [last.final, last.latest], last.average)
    return np.clip(start, lower, upper)


def _is_moving(last: Round, before: Round, size: Array) -> Array:
    noise = _STANDARD_ERRORS * np.hypot(last.error, before.error)
    has_shifted = np.abs(last.average - before.average) > np.maximum(noise, _STILL * size)
    is_calming = before.error > np.maximum(_CALMING * last.error, _STILL * size)
    is_travelling = (last.ratio < _TRAVELLING_RATIO) & (STRETCHES * last.error > _STILL * size)
    return has_shifted | is_calming | is_travelling


def _next_rates(last: Round, rates: Array, size: Array) -> Array:
    """An entry that did not move keeps its rate, and one that travels never slows, or it would jam on a ridge."""
    growth = np.maximum(_STEADY_RATIO / last.ratio, 1 / _MOST_SHRINKING)
    least = np.where(last.ratio < _TRAVELLING_RATIO, rates, _EXACT * size)
    return np.where(last.error > 0, np.maximum(np.minimum(rates * growth, _LONGEST_STEP * last.error), least), rates)


def _enough_epochs(steps_per_epoch: Array, epoch_seconds: float) -> float:
    wanted = ENOUGH_STEPS / steps_per_epoch[steps_per_epoch > 0].min(initial=np.inf)
    return float(max(_FEWEST_EPOCHS, min(wanted, ENOUGH_SECONDS / epoch_seconds)))
