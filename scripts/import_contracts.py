"""An import-linter contract: a package uses only what another package's `__init__` offers."""

from importlinter import Contract, ContractCheck, output


class PrivateModules(Contract):
    """Only the package that holds a module whose name starts with `_` may import it."""

    def check(self, graph, verbose):
        trespasses = []
        for module in sorted(graph.find_descendants("asrkit")):
            package, _, name = module.rpartition(".")
            if name.startswith("_"):
                for importer in sorted(graph.find_modules_that_directly_import(module)):
                    if importer != package and not importer.startswith(f"{package}."):
                        trespasses.append(f"{importer} imports {module}. Import from {package} instead.")
        return ContractCheck(kept=not trespasses, metadata={"trespasses": trespasses})

    def render_broken_contract(self, check):
        for trespass in check.metadata["trespasses"]:
            output.print_error(trespass)
