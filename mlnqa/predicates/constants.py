"""Python predicates on the constants of evidence that was given as files or tables."""

from operator import itemgetter

from mlnqa.logic.evidence import Evidence
from mlnqa.logic.facts import remove_facts
from mlnqa.predicates.context import ModelContext
from mlnqa.predicates.observation import evaluate_predicates, get_declaration


def observe_constants(model: ModelContext, evidence: Evidence, training: bool) -> None:
    """Each predicate that the user supplied is called on the names in its arguments' domains."""
    predicates = model.get_required_predicates(given=True)
    if not predicates:
        return
    program = model.program
    members = remove_facts(evidence, program.predicates.values()).members
    domains = [
        {name: set(program.constants.get(name, ())) for name in members} for _ in evidence.examples
    ]
    for type_name, rows in members.items():
        for example, symbol in rows.tolist():
            domains[example][type_name].add(evidence.symbols.names[symbol])
    examples = [{name: sorted(names) for name, names in domain.items()} for domain in domains]
    for predicate in predicates:
        types = get_declaration(predicate, program).types
        called_on = types if predicate.batch else types[: predicate.arity]
        objects = {name: itemgetter(name) for name in called_on}
        batch = model.build_batch(examples, objects, examples if training else None, named=True)
        evaluate_predicates([predicate], batch, evidence)
