"""A contract for import-linter: no module imports itself, by any way round.

Imports inside functions and under TYPE_CHECKING count too.
"""

import networkx as nx
from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        imports = nx.DiGraph(
            (module, imported)
            for module in graph.modules
            for imported in graph.find_modules_directly_imported_by(module)
        )
        groups = (group for group in nx.strongly_connected_components(imports) if len(group) > 1)
        cycles = [[edge[0] for edge in nx.find_cycle(imports.subgraph(group))] for group in groups]
        return ContractCheck(kept=not cycles, metadata={"cycles": cycles})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for cycle in check.metadata["cycles"]:
            output.print_error(" -> ".join([*cycle, cycle[0]]))
