from itertools import product
from types import SimpleNamespace

from optuna.distributions import FloatDistribution

from sheetlab.search.samplers import Surrogate
from sheetlab.search.space import Variable


def test_among_points_equally_well_known_the_better_comes_first():
    variables = [Variable("size", FloatDistribution(1, 100, log=True), 1), Variable.among("way", ["a", "b"])]
    points = [{"size": size, "way": way} for size, way in product((1, 100), "ab")]
    values = [0.1, 0.3, 0.2, 0.9]
    surrogate = Surrogate(
        variables, [SimpleNamespace(parameters=p, value=v) for p, v in zip(points, values, strict=True)]
    )
    assert surrogate.best_first(points) == [points[i] for i in (3, 1, 2, 0)]


def test_an_unexplored_point_comes_before_a_known_one():
    trials = [SimpleNamespace(parameters={"x": x}, value=x) for x in (0, 0.05, 0.1)]
    surrogate = Surrogate([Variable("x", FloatDistribution(0, 1), 0)], trials)
    assert surrogate.best_first([{"x": 0.1}, {"x": 1}])[0] == {"x": 1}
