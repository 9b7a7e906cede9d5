"""Just enough of a language to write a kernel in Python, and have LLVM compile it for a CPU or a GPU.

Arithmetic on a `Value` writes an instruction, so `model` runs on these as it does on JAX's arrays. Python's own loops
and branches unroll; `Code.range` and `Code.when` are those of the kernel.
"""

import contextlib
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import llvmlite.binding as llvm

FLOAT, INT, FLAG = "float", "i32", "i1"
FUSED, ROUGH = "contract nsz", "contract nsz arcp afn ninf"  # NaNs are kept, or one could become a wild index
_NAMES = {  # for floats, and for integers
    "add": (f"fadd {FUSED}", "add nsw"),
    "sub": (f"fsub {FUSED}", "sub nsw"),
    "mul": (f"fmul {FUSED}", "mul nsw"),
    "truediv": (f"fdiv {ROUGH}", None),
    "and": (None, "and"),
    "or": (None, "or"),
    "rshift": (None, "lshr"),
    "lt": ("fcmp olt", "icmp slt"),
    "le": ("fcmp ole", "icmp sle"),
    "gt": ("fcmp ogt", "icmp sgt"),
    "ge": ("fcmp oge", "icmp sge"),
    "eq": ("fcmp oeq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne"),
}

lock = threading.Lock()  # LLVM compiles one thing at a time


def _type(kind: str, lanes: int) -> str:
    return f"<{lanes} x {kind}>" if lanes else kind


class Value:
    """A float, an integer or a flag; or a vector of so many `lanes`. Numbers and scalars are spread to match."""

    __array_ufunc__ = None

    def __init__(self, code: "Code", name: str, kind: str, lanes: int = 0) -> None:
        self.code, self.name, self.kind, self.lanes, self.type = code, name, kind, lanes, _type(kind, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __neg__(self) -> Any:
        return self.code.binary("sub", 0, self)

    def __invert__(self) -> "Value":
        return self.code.emit(FLAG, self.lanes, f"xor {self}, {self.code.value(1, FLAG, self.lanes).name}")

    def __getitem__(self, lane: int) -> Any:
        return self.code.emit(self.kind, 0, f"extractelement {self}, i32 {lane}")

    def to(self, kind: str) -> Any:
        """Converted. A float is rounded towards zero, and must fit."""
        operation = {(FLOAT, INT): "fptosi", (INT, FLOAT): "sitofp", (FLAG, FLOAT): "uitofp", (FLAG, INT): "zext"}
        if kind == self.kind:
            return self
        return self.code.emit(kind, self.lanes, f"{operation[self.kind, kind]} {self} to {_type(kind, self.lanes)}")

    def below(self, limit: "Value") -> Any:
        """Whether an integer is from 0 to under a limit, in one comparison."""
        return self.code.emit(FLAG, self.lanes, f"icmp ult {self}, {limit.name}")

    def pick(self, lanes: Iterable[int], more: "Value | None" = None) -> Any:
        """Some of its lanes, counting on into those of `more`."""
        chosen = self.code.value(list(lanes), INT)
        return self.code.emit(self.kind, chosen.lanes, f"shufflevector {self}, {more or self}, {chosen}")


for _name in _NAMES:
    setattr(Value, f"__{_name}__", lambda a, b, name=_name: a.code.binary(name, a, b))
    setattr(Value, f"__r{_name}__", lambda a, b, name=_name: a.code.binary(name, b, a))


class Memory:
    """An address of 32-bit numbers. `memory[i]` is one float, and `memory[i, lanes]` a vector of them."""

    def __init__(self, code: "Code", name: str, space: str = "ptr", kind: str = FLOAT, aligned: bool = False) -> None:
        self.code, self.name, self.space, self.kind, self.aligned = code, name, space, kind, aligned

    def __str__(self) -> str:
        return f"{self.space} {self.name}"

    def holding(self, kind: str) -> "Memory":
        """The same address, read as another kind of number."""
        return Memory(self.code, self.name, self.space, kind, self.aligned)

    def row(self, index: Any, size: Any = 1) -> "Memory":
        """So many rows on. The product is taken in 64 bits."""
        wide = [self.code.emit("i64", 0, f"sext {self.code.value(own, INT)} to i64") for own in (index, size)]
        address = self.code.emit(self.space, 0, f"getelementptr inbounds float, {self}, {wide[0] * wide[1]}")
        return Memory(self.code, address.name, self.space, self.kind, self.aligned)

    def _access(self, index: Any, lanes: int) -> str:
        return f"{self.row(index)}, align {4 * max(lanes * self.aligned, 1)}"

    def __getitem__(self, key: Any) -> Any:
        index, lanes = key if isinstance(key, tuple) else (key, 0)
        return self.code.emit(self.kind, lanes, f"load {_type(self.kind, lanes)}, {self._access(index, lanes)}")

    def __setitem__(self, key: Any, value: Any) -> None:
        index, lanes = key if isinstance(key, tuple) else (key, 0)
        self.code.write(f"store {self.code.value(value, self.kind, lanes)}, {self._access(index, lanes)}")

    def clear(self, count: Any) -> None:
        """Zeros so many numbers."""
        self.code.call("llvm.memset.p0.i32", None, self, "i8 0", self.code.value(4 * count, INT), "i1 0")

    def copy(self, source: "Memory", count: Any) -> None:
        """Takes so many numbers from another."""
        self.code.call("llvm.memcpy.p0.p0.i32", None, self, source, self.code.value(4 * count, INT), "i1 0")


class Code:
    """One function, as it is written. It is also the `xp` of `model`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.locals: list[str] = []
        self.declarations: dict[str, None] = {}

    def write(self, line: str) -> None:
        """Adds a line of LLVM's."""
        self.lines.append(line)

    def emit(self, kind: str, lanes: int, text: str) -> Any:
        """The result of an instruction."""
        self.write(f"%v{len(self.lines)} = {text}")
        return Value(self, f"%v{len(self.lines) - 1}", kind, lanes)

    def value(self, x: Any, kind: str = FLOAT, lanes: int = 0) -> Any:
        """A number, a list of them or a value, as a value of at least so many lanes."""
        if isinstance(x, Value):
            if x.lanes or not lanes:
                return x
            return self.emit(x.kind, 1, f"insertelement <1 x {x.kind}> poison, {x}, i32 0").pick([0] * lanes)
        if isinstance(x, list) or lanes:
            numbers = x if isinstance(x, list) else [x] * lanes
            return Value(self, f"<{', '.join(str(self.value(own, kind)) for own in numbers)}>", kind, len(numbers))
        single = struct.unpack("f", struct.pack("f", x))[0]
        return Value(self, f"0x{struct.pack('>d', single).hex()}" if kind == FLOAT else str(int(x)), kind)

    def vector(self, parts: Sequence[Value]) -> Any:
        """Of some floats."""
        whole = self.value(0.0, lanes=len(parts))
        for lane, part in enumerate(parts):
            whole = self.emit(FLOAT, len(parts), f"insertelement {whole}, {part}, i32 {lane}")
        return whole

    def alike(self, *values: Any) -> list[Any]:
        """As values of one type."""
        known = [own for own in values if isinstance(own, Value)]
        kind, lanes = known[0].kind if known else FLOAT, max((own.lanes for own in known), default=0)
        return [self.value(own, kind, lanes) for own in values]

    def binary(self, name: str, a: Any, b: Any) -> Any:
        """An operator's result. Parts of the model that are off are the numbers 0 and 1, which then cost nothing."""
        for number, other, right in ((a, b, False), (b, a, True)):
            if isinstance(number, int | float):
                if number == 0 and name == "mul":
                    return number
                if number == {"add": 0, "mul": 1, "sub": 0 if right else None}.get(name):
                    return other
        a, b = self.alike(a, b)
        operation = str(_NAMES[name][a.kind != FLOAT])
        return self.emit(FLAG if "cmp" in operation else a.kind, a.lanes, f"{operation} {a}, {b.name}")

    def call(self, name: str, like: Value | None, *arguments: Any, flags: str = "") -> Any:
        """Of one of LLVM's own functions, whose result has the type of `like`."""
        result = like.type if like else "void"
        self.declarations[f"declare {result} @{name}({', '.join(str(x).rsplit(' ', 1)[0] for x in arguments)})"] = None
        text = f"call {flags} {result} @{name}({', '.join(map(str, arguments))})"
        return self.emit(like.kind, like.lanes, text) if like else self.write(text)

    def _maths(self, name: str, x: Any, flags: str = "") -> Any:
        x = self.value(x)
        return self.call(f"llvm.{name}.{f'v{x.lanes}' * bool(x.lanes)}f32", x, x, flags=flags)

    def sqrt(self, x: Any) -> Any:
        """Correctly rounded, since phase depends on it."""
        return self._maths("sqrt", x)

    def rsqrt(self, x: Any) -> Any:
        """1 / sqrt(x), to within a few roundings."""
        return 1.0 / self._maths("sqrt", x, ROUGH)

    def floor(self, x: Any) -> Any:
        """As NumPy's."""
        return self._maths("floor", x)

    def abs(self, x: Any) -> Any:
        """As NumPy's."""
        return self._maths("fabs", x)

    def where(self, flag: Value, a: Any, b: Any) -> Any:
        """As NumPy's."""
        a, b = (self.value(own, lanes=flag.lanes) for own in self.alike(a, b))
        return self.emit(a.kind, a.lanes, f"select {flag}, {a}, {b}")

    def maximum(self, a: Any, b: Any) -> Any:
        """The second, if the first is a NaN."""
        return self.where(a > b, a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        """Likewise."""
        return self.where(a < b, a, b)

    def clip(self, x: Any, low: Any, high: Any) -> Any:
        """A NaN becomes `low`."""
        return self.minimum(self.maximum(x, low), high)

    def variable(self, start: Any, kind: str = FLOAT, lanes: int = 0) -> Memory:
        """Somewhere to keep a value across turns of a loop. It will be a register."""
        self.locals.append(f"%l{len(self.locals)} = alloca {_type(kind, lanes)}")
        cell = Memory(self, f"%l{len(self.locals) - 1}", kind=kind)
        cell[0, lanes] = start
        return cell

    @contextlib.contextmanager
    def when(self, flag: Value, again: str = "") -> Iterator[None]:
        """What is written within runs only if the flag is set."""
        label = f"b{len(self.lines)}"
        self.write(f"br {flag}, label %{label}, label %{label}.end\n{label}:")
        yield
        self.write(f"br label %{again or f'{label}.end'}\n{label}.end:")

    def range(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        """A loop, whose body is written once."""
        counter, label = self.variable(start, INT), f"top{len(self.lines)}"
        self.write(f"br label %{label}\n{label}:")
        index = counter[0]
        with self.when(index < stop, label):
            yield index
            counter[0] = index + step

    def module(self, heading: str, parameters: Sequence[Any], machine: Any) -> Any:
        """The function, checked and optimised for a machine."""
        signature = ", ".join(str(x).replace(" %", " noalias %" if isinstance(x, Memory) else " %") for x in parameters)
        lines = [*self.declarations, f"define {heading}({signature}) nounwind {{", *self.locals, *self.lines]
        module = llvm.parse_assembly("\n".join([*lines, "ret void", "}"]), llvm.create_context())
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(2)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return module
