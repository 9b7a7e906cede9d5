"""Executes the kernels' PTX, instruction by instruction, with NumPy arrays for the 32 threads of a warp.

Threads that part at a branch go their own ways, the earliest in the program first. Every access is checked against
its buffer and its alignment; results and shared memory start as NaN; and a vote, shuffle or barrier waits for all 32.
"""

import re

import jax
import numpy as np

KINDS = {"f32": "f4", "s32": "i4", "u32": "u4", "b32": "u4", "s64": "i8", "u64": "u8", "b64": "u8", "pred": "?"}
SPACING = 40  # bits of address for each buffer
PLAIN = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative, "abs": np.abs,
    "min": np.fmin, "max": np.fmax, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "not": np.invert, "sqrt": np.sqrt, "rcp": np.reciprocal, "rsqrt": lambda x: 1 / np.sqrt(x), "mov": lambda x: x,
    "mad": lambda a, b, c: a * b + c, "fma": lambda a, b, c: (a.astype(float) * b + c).astype("f4"),
}  # fmt: skip
TESTS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def parse(ptx):
    """The instructions, as (guard, words of the opcode, operands), and the place of each label."""
    program, labels = [], {}
    for line in re.sub(r"//.*", "", ptx[ptx.index("{") + 1 : ptx.rindex("}")]).replace(":", ":;").split(";"):
        if (line := line.strip()).endswith(":"):
            labels[line[:-1]] = len(program)
        elif line and not line.startswith("."):
            guard, opcode, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", line, re.DOTALL).groups()
            program.append((guard, opcode.split("."), re.findall(r"[^\s,{}]+", rest)))
    return program, labels


class Warp:
    def __init__(self, buffers, block):
        self.buffers = [*buffers, np.full(48 * 256, np.nan, np.float32)]
        self.registers = {f"%ctaid.{axis}": np.full(32, own, np.uint64) for axis, own in zip("xyz", block, strict=True)}
        self.registers |= {
            "%tid.x": np.arange(32, dtype=np.uint64),
            "windows": np.full(32, len(buffers) << SPACING, np.uint64),
        }

    def get(self, name, kind):
        dtype = np.dtype(KINDS[kind])
        if name[0] in "%w":
            bits = self.registers.setdefault(name, np.zeros(32, np.uint64))
        else:
            bits = np.full(32, int(name[2:], 16) if name.startswith("0f") else int(name, 0) % 2**64, np.uint64)
        return bits != 0 if kind == "pred" else bits.astype(f"u{dtype.itemsize}").view(dtype)

    def put(self, name, values, active):
        bits = np.ascontiguousarray(values).view(f"u{values.dtype.itemsize}")
        self.registers[name] = np.where(active, bits, self.registers.get(name, np.uint64(0)))

    def place(self, operand, words, active):
        base, _, offset = operand[1:-1].partition("+")
        address = (self.get(base, "s64") + int(offset or 0))[active]
        (buffer,) = set(address >> SPACING)
        index = address % 2**SPACING
        assert not (index % (4 * words)).any() and index.max() + 4 * words <= self.buffers[buffer].nbytes, operand
        return self.buffers[buffer], index // 4

    def memory(self, opcode, operands, active):
        if opcode[1] == "param":
            return self.put(operands[0], np.full(32, int(operands[1][:-1].rpartition("_")[2]) << SPACING), active)
        address, names = (operands[-1], operands[:-1]) if opcode[0] == "ld" else (operands[0], operands[1:])
        assert opcode[-1].endswith("32")
        buffer, index = self.place(address, len(names), active)
        assert (buffer is self.buffers[-1]) == (opcode[1] == "shared")
        for k, name in enumerate(names):
            if opcode[0] == "ld":
                values = np.zeros(32, np.float32)
                values[active] = buffer[index + k]
                self.put(name, values, active)
            elif opcode[0] == "st":
                assert len(set(index)) == len(index), "two threads store to one place"
                buffer[index + k] = self.get(name, "f32")[active]
            else:
                np.add.at(buffer, index, self.get(name, "f32")[active])
        return None

    def result(self, opcode, operands, active):
        name, kind = opcode[0], opcode[-1]
        if name in ("vote", "shfl"):
            assert active.all(), "part of the warp is elsewhere"
            if name == "vote":
                return np.full(32, (self.get(operands[0], "pred") << np.arange(32)).sum(), np.uint32)
            lanes = self.get(operands[1], "s32") ^ (np.arange(32) if "bfly" in opcode else 0)
            return self.get(operands[0], "b32")[lanes % 32]
        if name == "selp":
            return np.where(self.get(operands[2], "pred"), *(self.get(own, kind) for own in operands[:2]))
        if name in ("shl", "shr"):
            value = self.get(operands[0], kind)
            return (np.left_shift if name == "shl" else np.right_shift)(
                value, self.get(operands[1], "u32").astype(value.dtype)
            )
        values = [self.get(own, kind) for own in operands]
        if name == "cvt":
            rounded = {"rzi": np.trunc, "rmi": np.floor}.get(opcode[1], np.asarray)(values[0])
            return rounded.astype(KINDS[opcode[-2]])
        if name == "setp":
            unordered = np.isnan(values[0]) | np.isnan(values[1])
            return np.where(unordered, opcode[1][2:] == "u", TESTS[opcode[1][:2]](*values))
        if "wide" in opcode:
            values = [
                self.get(own, kind[0] + "64") if k == 2 else values[k].astype(KINDS[kind[0] + "64"])
                for k, own in enumerate(operands)
            ]
        assert "hi" not in opcode
        return PLAIN[name](*values)

    def run(self, program, labels):
        places, meeting = (
            np.zeros(32, int),
            np.array([own[1][0] in ("vote", "shfl", "bar") for own in program] + [True]),
        )
        while places.min() < len(program):
            free = ~meeting[places]  # the others wait
            now = places[free].min() if free.any() else places.min()
            (guard, opcode, operands), active = program[now], places == now
            places[active] += 1
            if guard:
                active &= self.get(guard.lstrip("!"), "pred") != (guard[0] == "!")
            if opcode[0] in ("bra", "ret"):
                places[active] = labels[operands[0]] if operands else len(program)
            elif opcode[0] == "bar":
                assert active.all(), "part of the warp is elsewhere"
            elif opcode[0] in ("ld", "st", "red"):
                self.memory(opcode, operands, active)
            else:
                self.put(operands[0], self.result(opcode, operands[1:], active), active)


def launch(entry, ptx, grid, operands, results, zeroed):
    """In place of `gpu.launch`."""

    def execute(*arrays):
        buffers = [np.array(own).ravel() for own in arrays] + [np.full(own.size, np.nan, np.float32) for own in results]
        buffers[len(arrays)] = buffers[len(arrays) - 1] if zeroed else buffers[len(arrays)]
        with np.errstate(all="ignore"):
            for block in np.ndindex(*grid):
                Warp(buffers, block).run(*program)
        return [buffer.reshape(own.shape) for buffer, own in zip(buffers[len(arrays) :], results, strict=True)]

    assert f".entry {entry}(" in ptx and ptx[: ptx.index("{")].count(".param") == len(operands) + len(results)
    program = parse(ptx)
    return jax.pure_callback(execute, results, *operands)
