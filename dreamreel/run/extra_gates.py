"""The gates in the file that the setting `extra_gates` names."""

from typing import Any

from gen.gates import CHUNK_GATES, ChunkGate
from idm.gates import LABEL_GATES, LabelGate
from reelkit.errors import InputError
from reelkit.gates import Gate
from reelkit.user_code import UserCode


def built_in_gates() -> list[Gate[Any]]:
    return [*CHUNK_GATES, *LABEL_GATES]


def extra_gates(code: UserCode | None) -> list[Gate[Any]]:
    """Return the gates that the file declares. Raises InputError if it has none, or reuses a built-in gate's name."""
    if code is None:
        return []
    built_in = {gate.name: gate for gate in built_in_gates()}
    gates = [value for value in code.values() if isinstance(value, Gate) and value not in built_in.values()]
    if not gates:
        raise InputError(f"{code.location} declares no gate with @chunk_gate or @label_gate\n  see docs/extending.md")
    if reused := [gate.name for gate in gates if gate.name in built_in]:
        raise InputError(f"{code.location} has a gate called {reused[0]}, and so has dreamreel\n  rename it")
    return gates


def chunk_gates(code: UserCode | None) -> list[ChunkGate]:
    """Return the built-in gates on chunks, and then the file's."""
    return CHUNK_GATES + [gate for gate in extra_gates(code) if isinstance(gate, ChunkGate)]


def label_gates(code: UserCode | None) -> list[LabelGate]:
    """Return the built-in gates on labels, and then the file's."""
    return LABEL_GATES + [gate for gate in extra_gates(code) if isinstance(gate, LabelGate)]
