"""Printing a contest's outcome."""

import json

from rich import box
from rich.console import Console
from rich.table import Table


def show(outcome: dict, comparisons: dict[str, dict[str, float]], *, memory: str, as_json: bool) -> None:
    """`comparisons` hold ratios by title and name; `memory` is "peak" or "added"."""
    if as_json:
        print(json.dumps(comparisons | outcome, indent=2))
        return
    console, machine = Console(width=140, markup=False, highlight=False), outcome["machine"]
    console.print(
        f"{machine['device']}, {machine['cores']} {machine['cpu']} cores, "
        f"{machine['peak_gflops']:.0f} GFLOP/s in a float32 matrix product; "
        f"medians of {outcome['rounds']} rounds of {outcome['steps']} steps"
    )
    headers = "step, s", "range of rounds", "start to first, s", f"{memory} memory, MB", "of peak"
    table = Table("", *headers, "other load", "settings", box=box.SIMPLE_HEAD)
    for name, result in outcome["results"].items():
        rounds, share = result["step_seconds_by_round"], result["share_of_peak"]
        table.add_row(
            name,
            f"{result['step_seconds']:.3g}",
            f"{min(rounds):.3g} to {max(rounds):.3g}",
            f"{result['first_step_seconds']:.1f}",
            f"{result[f'{memory}_bytes'] / 1e6:.0f}",
            f"{share:.0%}" if share else "",
            f"{max(result['others_share_by_round']):.0%}",
            ", ".join(f"{key}={value}" for key, value in result["settings"].items()),
        )
    console.print(table)
    for title, ratios in comparisons.items():
        if ratios:
            console.print(f"{title}: " + ", ".join(f"{name} {ratio:.2f}×" for name, ratio in ratios.items()))
