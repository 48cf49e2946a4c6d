"""The methods that run the step as it is: Adam, SGD, and one pass for the gradient."""

from __future__ import annotations

from envdiff.fitting.findings import about_loss
from envdiff.fitting.history import History
from envdiff.fitting.problem import Outcome, Problem
from envdiff.fitting.step import Step
from envdiff.fitting.steps.batches import SplitDescent, parts_of_a_batch
from envdiff.fitting.steps.descent import Descent
from envdiff.fitting.steps.job import Job, NotFinite, Schedule, schedule_steps
from envdiff.fitting.steps.pricing import price
from envdiff.fitting.steps.scoring import Scoring, loss_of, validation_of
from envdiff.fitting.steps.update import FixedRate, Rule

_DEFAULT_EPOCHS = 10


def descend(problem: Problem, step: Step) -> Outcome:
    options, is_adam = problem.options, problem.options.optimizer != "sgd"
    epochs = options.epochs or _DEFAULT_EPOCHS
    most_steps = epochs * problem.training_count
    rule = FixedRate(is_adam, options.learning_rate, options.l2, options.l1, options.weight_decay, most_steps)
    priced = price(problem, step, epochs, updates=True)
    job = Job(problem, priced, schedule_steps(problem, priced), rule.fields)
    with job.running(History(problem, epochs, job.state.values)) as history:
        if job.engine != "native" or not _gets_through_unguarded(job, rule, history):
            _run_epochs(job, rule, history, is_unguarded=False)
    # Single lines pull both ways, so an entry that a bound holds back is often a step away from it.
    is_noisy = is_adam and options.batch < problem.training_count
    return Outcome(
        "adam" if is_adam else "sgd",
        job.engine,
        history,
        job.state.values(),
        job.is_used,
        touched=[steps > 0 for steps in job.state.step_counts()],
        findings=tuple(about_loss(history.means[:, 0], options.pulls, history.stride)),
        jitter=options.learning_rate if is_noisy else 0,
    )


def gradient(problem: Problem, step: Step) -> Outcome:
    job = Job(problem, price(problem, step, 1, updates=False), Schedule(), 0)
    with job.running(History(problem, 1, job.state.values)) as history:
        scoring = Scoring(job, 0, problem.training_count, with_gradient=True)
        history.add(scoring.means(0)[None], loss_of(validation_of(job), history))
    return Outcome("gradient", job.engine, history, scoring.gradients(), job.is_used, touched=None)


def _gets_through_unguarded(job: Job, rule: Rule, history: History) -> bool:
    """If not, and the guards may help, all is put back as it was at the start."""
    try:
        _run_epochs(job, rule, history, is_unguarded=True)
    except NotFinite as stop:
        if not job.schedule.sharding and (error := job.diagnose(stop.slots[:1], stop.epoch)):
            raise error from None
        job.state.restart()
        history.restart()
        return False
    return True


def _run_epochs(job: Job, rule: Rule, history: History, is_unguarded: bool) -> None:
    validation = validation_of(job)
    if job.schedule.sharding:
        from envdiff.fitting.steps.parallel import ParallelDescent

        descent: Descent | ParallelDescent | SplitDescent = ParallelDescent(job, rule, history.report, is_unguarded)
    elif parts_of_a_batch(job) > 1:
        descent = SplitDescent(job, rule, history.report, is_unguarded)
    else:
        is_watched = job.problem.context.callback or validation
        descent = Descent(job, rule, history.report, is_unguarded, 1 if is_watched else history.epochs)
    while history.done < history.epochs and not history.was_stopped:
        means = descent.run(history.done, min(descent.epochs_at_once, history.epochs - history.done))
        history.add(means, loss_of(validation, history))
