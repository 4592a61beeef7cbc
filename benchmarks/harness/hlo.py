"""Counting what a compiled XLA program would do, from its text."""

import math
import re
from collections import Counter
from typing import NamedTuple

_HEADER = re.compile(r"(?P<entry>ENTRY )?%(?P<name>\S+) \(")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)")
_KERNELS = {"fusion", "custom-call", "copy", "sort"}


class Instruction(NamedTuple):
    name: str
    type: str
    op: str
    operands: str
    attributes: str

    def callee(self, keys: str) -> str:
        return re.search(rf"(?:{keys})=%([\w.\-]+)", self.attributes)[1]


def count(text: str) -> dict[str, int]:
    """Kernel launches, loops of unknown length, branches, and the bytes that kernels outside loops move.

    A loop of unknown length is counted as one turn. In a loop, a kernel reads only a slice of its operands.
    """
    computations = _computations(text)
    totals = Counter(launches=0, unknown_loops=0, branches=0, bytes=0)

    def visit(name: str, turns: int, in_loop: bool) -> None:
        types = {each.name: each.type for each in computations[name]}
        for each in computations[name]:
            if each.op in _KERNELS:
                totals["launches"] += turns
                read = [types[operand] for operand in re.findall(r"%([\w.\-]+)", each.operands)]
                totals["bytes"] += 0 if in_loop else sum(map(_bytes, [each.type, *read]))
            elif each.op == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)', each.attributes)
                totals["unknown_loops"] += known is None
                visit(each.callee("body"), turns * (int(known[1]) if known else 1), True)
            elif each.op == "conditional":
                totals["branches"] += 1
            elif each.op in ("call", "async-start"):
                visit(each.callee("to_apply|calls"), turns, in_loop)

    visit("ENTRY", 1, False)
    return dict(totals)


def _computations(text: str) -> dict[str, list[Instruction]]:
    computations = {}
    for line in text.splitlines():
        if header := _HEADER.match(line):
            body = computations["ENTRY" if header["entry"] else header["name"]] = []
        elif instruction := _INSTRUCTION.match(line):
            body.append(Instruction(*instruction.groups()))
    return computations


def _bytes(kind: str) -> int:
    """Of an array or a tuple, such as `bf16[32,400]{1,0}`. An `s8` array is a library's workspace."""
    total = 0
    for dtype, dims in re.findall(r"(\w+)\[([\d,]*)\]", kind):
        if dtype not in ("s8", "token"):
            bits = 8 if dtype == "pred" else int(re.search(r"\d+", dtype)[0])
            total += bits // 8 * math.prod(int(size) for size in dims.split(",") if size)
    return total
