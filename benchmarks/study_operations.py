"""What each operation gains when it is added to a plain chain. It writes docs/gains.json, for the manual's table.

    python -m benchmarks.study_operations LABELS PREDICTIONS...

Each operation's values are chosen on a model's first cases, and its gain is measured on the next ones.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from scipy.stats import qmc

import sheetlab
from sheetlab import Step, Strategy
from sheetlab.metrics.bootstrap import Gain
from sheetlab.metrics.composite import MetricSettings
from sheetlab.registry.operation import Operation
from sheetlab.registry.parameters import Parameter, Value
from sheetlab.strategy.evaluate import Evaluator
from sheetlab.volumes.cases import Case, find_cases

GAINS = Path(__file__).parents[1] / "docs" / "gains.json"
CHOOSING, MEASURING = 2, 8
SAMPLES = 4
CUT, DUST = Step.of("threshold"), Step.of("remove_small_objects", connectivity=6)


def with_step(step: Step) -> Strategy:
    if step.name == DUST.name:
        return Strategy.of([CUT, step])
    if step.operation.takes == "mask":
        return Strategy.of([CUT, step, DUST])
    return Strategy.of([step, DUST] if step.operation.gives == "mask" else [step, CUT, DUST])


def without(name: str) -> Strategy:
    return Strategy.of([CUT] if name == DUST.name else [CUT, DUST])


def value_at(parameter: Parameter, share: float) -> Value:
    if parameter.range is None:
        return parameter.choices[int(share * len(parameter.choices))]
    if parameter.range.search is None:
        return parameter.default
    (low, high), step = parameter.range.search, parameter.range.step or 1
    return parameter.type(round(low + step * round(share * (high - low) / step), 6))


def steps_to_try(operation: Operation) -> list[Step]:
    """The defaults and a Latin hypercube over the searched ranges. The slow repair family keeps its defaults."""
    steps, parameters = [Step.of(operation.name)], operation.parameters
    if parameters and operation.family != "repair":
        for shares in qmc.LatinHypercube(len(parameters), scramble=True, rng=0).random(SAMPLES):
            values = {name: value_at(parameters[name], share) for name, share in zip(parameters, shares, strict=True)}
            steps.append(Step.of(operation.name, **values))
    return list(dict.fromkeys(steps))


def gains(steps: list[Step], cases: list[Case]) -> dict[Step, list[float]]:
    found: dict[Step, list[float]] = {step: [] for step in steps}
    for case in cases:
        evaluator = Evaluator(case, MetricSettings())
        plain = {chain: evaluator.evaluate(chain).score.score for chain in {without(step.name) for step in steps}}
        for step in steps:
            found[step].append(evaluator.evaluate(with_step(step)).score.score - plain[without(step.name)])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("predictions", type=Path, nargs="+", help="a folder for each model")
    parser.add_argument("--family", action="append", help="measure only these again")
    arguments = parser.parse_args()
    operations = [op for op in sheetlab.list_operations() if op.family in (arguments.family or [op.family])]
    tried = [steps_to_try(operation) for operation in operations if operation.name != "mark_faults"]
    table = json.loads(GAINS.read_text(encoding="utf-8")) if arguments.family and GAINS.exists() else {}
    for model in arguments.predictions:
        cases = find_cases(model, arguments.labels)
        first = gains([step for steps in tried if len(steps) > 1 for step in steps], cases[:CHOOSING])
        chosen = [max(steps, key=lambda step: fmean(first.get(step, [0]))) for steps in tried]
        for step, differences in gains(chosen, cases[CHOOSING : CHOOSING + MEASURING]).items():
            gain = Gain.of("plain", differences)
            interval = [round(end, 4) for end in gain.interval]
            row = {"gain": round(gain.gain, 4), "interval": interval, "values": step.parameters}
            table.setdefault(step.name, {})[model.name] = row
    lines = (f"  {json.dumps(name)}: {json.dumps(models)}" for name, models in table.items())
    GAINS.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main()
