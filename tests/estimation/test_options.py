from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest

from sbml_estimate import InputError
from sbml_estimate.estimation.codec import to_json_data
from sbml_estimate.estimation.protocol import option
from sbml_estimate.estimation.runtime.options import configure_estimator, list_options


@dataclass(frozen=True)
class Method:
    starts: int | None = option(None, "How many.")
    step_size: float = option(0.5, "How far.")
    refine: bool = option(True, "Whether.")
    variant: Literal["none", "published"] | None = option("none", "Which.")
    names: tuple[str, ...] = option((), "What.")
    partition: Literal["finest"] | tuple[tuple[str, ...], ...] = option("finest", "Groups.")
    regressors: Mapping[str, tuple[str, ...]] | None = option(None, "For each.")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("starts", "12", 12),
        ("starts", "1e3", 1000),
        ("starts", np.int64(3), 3),
        ("starts", "None", None),
        ("step-size", 2, 2.0),
        ("refine", "False", False),
        ("refine", "no", False),
        ("variant", "none", "none"),
        ("variant", None, None),
        ("names", "[A], [B]", ("[A]", "[B]")),
        ("names", ["a,b"], ("a,b",)),
        ("partition", '[["A", "B"], ["C"]]', (("A", "B"), ("C",))),
        ("partition", "finest", "finest"),
        ("regressors", '{"A": ["B"]}', {"A": ("B",)}),
    ],
)
def test_values_and_text_are_converted(name, value, expected):
    method = configure_estimator(Method, {name: value})
    actual = getattr(method, name.replace("-", "_"))
    assert actual == expected and type(actual) is type(expected)
    assert configure_estimator(Method, to_json_data(method)) == method, "a resumed run gets the same options"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"starts": "2.5"}, "starts of demo is '2.5'. Give a whole number, or none"),
        ({"starts": True}, "a whole number"),
        ({"starts": "inf"}, "a whole number"),
        ({"step_size": "nan"}, "a number"),
        ({"refine": "maybe"}, "true or false"),
        ({"variant": "new"}, r"none \| published"),
        ({"names": 3}, "a list"),
        ({"start": 1}, "no option 'start'. Choose from: starts, step_size"),
        (["starts"], "Give a dict"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        configure_estimator(Method, options, "demo")


def test_options_describe_themselves():
    assert list_options(Method)[1] == ("step_size", "a number", 0.5, "How far.")
