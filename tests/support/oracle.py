"""What the IR means, in NumPy: the expected values for both engines."""

import numpy as np

import dapsim as dap
from dapsim.ir import COL, DEPTH, ROW

PLAIN = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "min": lambda a, b: np.where((b < a) | (b != b), b, a),
    "max": lambda a, b: np.where((a < b) | (b != b), b, a),
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "exp": np.exp,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "where": lambda a, b, mask: np.where(mask, a, b),
    "broadcast": lambda a: a,
}
REDUCTIONS = {"add": np.sum, "min": np.min, "max": np.max, "and": np.all, "or": np.any}


def pull(a, offsets, axis, cyclic):
    axis -= 2  # counted from the end, so that it serves planes and stacks
    source = np.indices(a.shape)[axis] + offsets
    moved = np.take_along_axis(a, source % a.shape[axis], axis)
    inside = cyclic | (source >= 0) & (source < a.shape[axis])
    return np.where(inside, moved, a.dtype.type(0))


def key(a, axes, indices):
    at = dict(zip(axes, map(int, indices), strict=True))
    window = [slice(at[axis], at[axis] + 1) if axis in at else slice(None) for axis in (0, 1)]
    return (at.get(DEPTH, ...), *window)


def convert(a, dtype):
    if a.dtype.kind != "f" or not dtype.is_integer:
        return a
    clipped = [int(min(max(x, dtype.min), dtype.max)) if x == x else 0 for x in a.ravel().tolist()]
    return np.array(clipped, dtype.storage).reshape(a.shape)


def evaluate(op, args, scalars):
    dtype, shape = op.result.type.dtype, op.result.type.shape
    match op.name:
        case "const":
            return op.attr
        case "argument":
            return scalars[op.attr]
        case "iota":
            return np.arange(shape[op.attr - 2]).reshape(shape)
        case "blank":
            return 0
        case "shl":
            return args[0] << op.attr
        case "shr":
            return args[0] >> op.attr
        case "convert":
            return convert(args[0], dtype)
        case "shift":
            return pull(args[0], op.attr[1], op.attr[0], op.attr[2])
        case "move":
            route = op.args[1].type.dtype
            return pull(*args, route.axis, route.cyclic)
        case "resize":
            padded = np.pad(args[0], [(0, n) for n in shape])
            return padded[tuple(map(slice, shape))]
        case "stride":
            axis, start, step, repeat = op.attr
            return args[0].take(start + np.arange(shape[axis - 2]) // repeat * step, axis - 2)
        case "transpose":
            return args[0].swapaxes(*{None: (-2, -1), ROW: (0, 1), COL: (0, 2)}[op.attr])
        case "reshape":
            size = op.result.type.size
            return np.pad(args[0].ravel(), (0, size))[:size].reshape(shape)
        case "reduce":
            values = args[0].astype(np.float64 if dtype.kind == "float" else dtype.storage)
            axes = (-2, -1) if op.attr[1] is None else op.attr[1] - 2
            return REDUCTIONS[op.attr[0]](values, axis=axes).reshape(shape)
        case "index":
            return args[0][key(args[0], op.attr, args[1:])].reshape(shape)
        case "update":
            whole = args[0].copy()
            whole[key(whole, op.attr, args[2:])] = args[1]
            return whole
    if dtype.kind == "float" and dtype.bits < 32:
        args = [a.astype(np.float64) if a.dtype.kind == "f" else a for a in args]
    return PLAIN[op.name](*args)


class OracleRunner:
    def __init__(self, graph):
        self.graph = graph
        self.tallies = np.zeros(len(graph.tallied), np.int64)

    def __call__(self, planes, scalars):
        with np.errstate(all="ignore"):
            return self.block(self.graph, planes, {}, scalars)

    def block(self, block, params, env, scalars):
        env.update(zip(block.params, params, strict=True))
        for op in block.ops:
            args = [env[value] for value in op.args]
            if op.name == "activity":
                self.tally(op, args[0].sum())
            elif op.name == "shortcut":
                continue
            elif op.name == "loop":
                carried = args[1:]
                for trip in range(int(args[0])):
                    self.tally(op, 1)
                    carried = self.block(op.body, [np.asarray(trip, "i4"), *carried], env, scalars)
                    if op.attr and carried.pop():
                        break
                env.update(zip(op.results, carried, strict=True))
            else:
                words = op.result.type.dtype.cast(evaluate(op, args, scalars))
                env[op.result] = np.broadcast_to(words, op.result.type.shape)
        return [env[value] for value in block.results]

    def tally(self, op, count):
        if op in self.graph.tallied:
            self.tallies[self.graph.tallied.index(op)] += count


class OracleEngine:
    def load(self, type, words):
        return words()

    def read(self, type, handle):
        return handle.copy()

    peek = read
    prepare = OracleRunner


def oracle_array(*args, **kwargs):
    array = dap.Array(*args, engine="count", **kwargs)
    array._engine = OracleEngine()
    return array
