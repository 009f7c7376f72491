"""Hyperparameter search with Optuna, with pruning, on tutti's executor.

    pip install optuna && python3 search.py [TRIALS]

The study stays in this process, so it needs no database. A task trains one trial for a few epochs
and returns its weights. Between tasks the pruner decides whether the trial goes on, and an
eviction costs only those epochs. For a large model, return the path of a checkpoint instead.
"""

import math
import random
import sys
from concurrent.futures import FIRST_COMPLETED, Future, wait

import optuna
import tutti

WORKERS = 4
ROUNDS = 8
EPOCHS_PER_ROUND = 5
TRUTH = [1.5, -2.0, 0.5, 3.0]

Weights = list[float]


def dot(left: Weights, right: Weights) -> float:
    return sum(a * b for a, b in zip(left, right, strict=True))


def samples(seed: int) -> list[tuple[Weights, float]]:
    source = random.Random(seed)
    points = [[source.uniform(-1, 1) for _ in TRUTH] for _ in range(200)]
    return [(point, dot(TRUTH, point) + source.gauss(0, 0.1)) for point in points]


def train(weights: Weights, rate: float, decay: float) -> tuple[Weights, float]:
    """One round of fitting a linear model. Returns the weights, and their error on other data."""
    for point, label in samples(1) * EPOCHS_PER_ROUND:
        error = dot(weights, point) - label
        weights = [w - rate * (error * x + decay * w) for w, x in zip(weights, point, strict=True)]
    errors = [(dot(weights, point) - label) ** 2 for point, label in samples(2)]
    return weights, math.sqrt(sum(errors) / len(errors))


def search(study: optuna.Study, pool: tutti.Executor, trials: int) -> None:
    running: dict[Future[tuple[Weights, float]], tuple[optuna.Trial, int]] = {}

    def go_on(trial: optuna.Trial, step: int, weights: Weights) -> None:
        rate = trial.suggest_float("rate", 1e-5, 0.5, log=True)
        decay = trial.suggest_float("decay", 1e-6, 1, log=True)
        running[pool.submit(train, weights, rate, decay)] = trial, step

    while trials or running:
        while trials and len(running) < WORKERS:
            go_on(study.ask(), 1, [0.0] * len(TRUTH))
            trials -= 1
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            trial, step = running.pop(future)
            if error := future.exception():
                print(f"trial {trial.number} failed: {error!r}", file=sys.stderr)
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
                continue
            weights, loss = future.result()
            trial.report(loss, step)
            if step == ROUNDS:
                study.tell(trial, loss)
            elif trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            else:
                go_on(trial, step + 1, weights)


def main() -> None:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(pruner=optuna.pruners.MedianPruner())
    with tutti.Executor(WORKERS, cpus=0.25) as pool:
        search(study, pool, int(sys.argv[1]) if len(sys.argv) > 1 else 40)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    print(f"pruned {len(pruned)} of {len(study.trials)} trials")
    print(f"least error {study.best_value:.3f} with {study.best_params}")


if __name__ == "__main__":
    main()
