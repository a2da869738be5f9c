"""From a reaction network to its differential equations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import symengine
from symengine import Symbol

from sbml_estimate import limits
from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.model.model import TIME, Event, Expr, OdeModel, list_symbols, sort_definitions
from sbml_estimate.model.operators import ONE, ZERO


def check_network_size(species_count: int, reaction_count: int, location: str) -> None:
    """Raise `InputError` if `species_count` or `reaction_count` exceeds its limit."""
    sizes = {"species": (species_count, limits.MAX_SPECIES), "reactions": (reaction_count, limits.MAX_REACTIONS)}
    for kind, (count, limit) in sizes.items():
        if count > limit:
            raise InputError(f"{location} has over {limit:,} {kind}, which is the limit. Fit a part of the model.")


def get_amount_id(species: str) -> str:
    """Return the id that holds the amount of a species whose symbol is a concentration in a changing volume."""
    return f"amount({species})"


def get_volume(model: OdeModel, species: str) -> Expr:
    """Return the size of a species' compartment, which is 1 if it has none."""
    compartment = model.species[species].compartment
    return ONE if compartment is None else Symbol(compartment)


def get_amount_factor(model: OdeModel, species: str) -> Expr:
    """Return the factor that converts the symbol of `species` to its amount."""
    return ONE if model.species[species].is_amount else get_volume(model, species)


def compute_net_production(model: OdeModel) -> dict[str, Expr]:
    """Return the net rate of production, in amount per time, of each species that reactions change."""
    terms = defaultdict(list)
    for reaction, changes in model.reactions.items():
        for species, change in changes.items():
            terms[species].append(change * Symbol(reaction))
    return {species: symengine.Add(*parts) for species, parts in terms.items()}


def assemble_odes(network: OdeModel, rates_of: Iterable[str] = ()) -> OdeModel:
    """Return the ODE model for `network`, whose `rates` has only rate rules and whose events may assign any id.

    Args:
        rates_of: The ids for which formulas use the symbol `rateOf(id)`.
    """
    production = compute_net_production(network)
    rates = {id_: ZERO for event in network.events for id_ in event.assignments} | dict(network.rates)
    rates |= {species: amount_rate / get_amount_factor(network, species) for species, amount_rate in production.items()}
    model = _conserve_amounts(replace(network, rates=rates), network.rates, production)
    model = replace(
        model,
        rates={id_: model.rates[id_] for id_ in model.initial if id_ in model.rates},
        rules={**model.rules, **{f"rateOf({id_})": _compute_time_derivative(model, id_) for id_ in rates_of}},
    )
    sort_definitions({**model.initial, **model.rules}, [*model.initial, *model.rules])
    return model


def _find_variable_compartments(model: OdeModel) -> set[str]:
    """Return the compartments that depend on time, a state, or a concentration in another such compartment."""
    reads = {}
    for id_ in model.compartments:
        formulas = [Symbol(id_), *(model.rules[rule] for rule in model.list_rules([Symbol(id_)]))]
        reads[id_] = {symbol.name for formula in formulas for symbol in formula.free_symbols}
    varying = {id_ for ids in reads.values() for id_ in ids if id_ in model.rates or id_ not in model}
    variable_ids: set[str] = set()
    while added := {id_ for id_, ids in reads.items() if id_ not in variable_ids and ids & varying}:
        variable_ids |= added
        varying = {
            id_ for id_, species in model.species.items() if species.compartment in added and not species.is_amount
        }
    return variable_ids


def _conserve_amounts(model: OdeModel, rate_rules: Mapping[str, Expr], production: Mapping[str, Expr]) -> OdeModel:
    """Return `model` with an amount state for each concentration in a variable volume, which conserves amounts."""
    variable_ids = _find_variable_compartments(model)
    event_targets = {id_ for event in model.events for id_ in event.assignments}
    volumes = {
        id_: Symbol(species.compartment)
        for id_, species in model.species.items()
        if species.compartment in variable_ids and not species.is_amount and id_ not in model.rules
        # A rate rule describes the concentration itself, which only a discontinuity in the volume changes.
        if id_ not in rate_rules or species.compartment in event_targets
    }
    if not volumes:
        return model
    initial = {
        get_amount_id(id_) if id_ in volumes else id_: value * volumes.get(id_, ONE)
        for id_, value in model.initial.items()
    }
    rates, rules = dict(model.rates), dict(model.rules)
    for id_, volume in volumes.items():
        rules[id_] = Symbol(get_amount_id(id_)) / volume
        if id_ in rate_rules:
            rates[get_amount_id(id_)] = rates.pop(id_) * volume + Symbol(id_) * rates[volume.name]
        elif rates.pop(id_, None) is not None:
            rates[get_amount_id(id_)] = production.get(id_, ZERO)
    events = tuple(part for event in model.events for part in _convert_event_to_amounts(event, volumes))
    for auxiliary_id in {id_: None for event in events for id_ in event.assignments if id_ not in initial}:
        initial[auxiliary_id] = rates[auxiliary_id] = ZERO
    return replace(model, initial=initial, rates=rates, rules=rules, events=events)


def _convert_event_to_amounts(event: Event, volumes: Mapping[str, Expr]) -> Iterator[Event]:
    """Yield `event` with assigned concentrations converted to amounts by the volumes at execution time."""
    others = {id_: value for id_, value in event.assignments.items() if id_ not in volumes}
    targets = {id_: value for id_, value in event.assignments.items() if id_ in volumes}
    is_deferred = event.use_values_from_trigger_time and event.delay is not None
    if not (targets and is_deferred):
        yield replace(
            event, assignments=others | {get_amount_id(id_): value * volumes[id_] for id_, value in targets.items()}
        )
        return
    # The values are those of the trigger time, but the volume is not. So the event only stores them, and a second
    # event fires immediately after it.
    flag = f"pending({event.id})"
    stored = {id_: f"pending({event.id}, {id_})" for id_ in event.assignments}
    yield replace(event, assignments={flag: ONE} | {stored[id_]: value for id_, value in event.assignments.items()})
    second_event = Event(flag, Symbol(flag) > 0.5, {id_: Symbol(stored[id_]) for id_ in stored} | {flag: ZERO})
    yield from _convert_event_to_amounts(replace(second_event, priority=symengine.oo), volumes)


def _compute_time_derivative(model: OdeModel, id_: str) -> Expr:
    slopes = {TIME.name: ONE}
    for rule in model.list_rules([Symbol(id_)]):
        formula = model.rules[rule]
        varying = {name: slopes.get(name, model.rates.get(name, ZERO)) for name in [TIME.name, *list_symbols(formula)]}
        terms = [formula.diff(Symbol(name)) * slope for name, slope in varying.items() if slope != ZERO]
        if any(term.atoms(symengine.Derivative) for term in terms):
            raise UnsupportedError(f"rateOf({id_}) needs the slope of '{rule}', whose formula is not smooth.")
        slopes[rule] = symengine.Add(*terms)
    return slopes.get(id_, model.rates.get(id_, ZERO))
