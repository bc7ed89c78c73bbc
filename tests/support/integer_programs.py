"""Random programs of small integers, masks and scalars, in which most values can be shortened."""

import random

from random_programs import BINARY, DEPTH, Case, Writer

import dapsim as dap
from dapsim.language.operands import elementwise


class IntegerWriter(Writer):
    def write(self, length):
        makers = [self.binary] * 4 + [self.counted, self.convert, self.where, self.unary] * 2
        makers += [self.shift, self.index, self.scalar, self.scalar, self.coordinates, self.scaled]
        makers += [self.rounded]
        makers += [] if self.masked else [self.reduce]
        makers += [self.deepen, self.stride, self.refold] * self.case.stacked
        statements = [self.declare, self.declare_small, self.assign, self.accumulate] * 2
        statements += [self.accumulate, self.update, self.swap]
        statements += [self.loop, self.mask] * 2 * (self.nesting < 2)
        for _ in range(length):
            if self.pick.random() < 0.6:
                self.planes.append(self.pick.choice(makers)())
            else:
                (self.pick.choice(statements) if self.variables else self.declare_small)()

    def word(self):
        bits = self.pick.choice([self.pick.randint(1, 12), 8, 16, 32, 64])
        return dap.dtype(f"{self.pick.choice(['int', 'uint'])}{bits}")

    def small(self, dtype):
        number = self.pick.choice([self.pick.randint(-9, 9), 1 << self.pick.randrange(7), -1, 255])
        return dtype.cast(number).item()

    def operand(self, dtype, ndim=3):
        return self.any(dtype, ndim) if self.pick.random() < 0.6 else self.small(dtype)

    def convert(self):
        return self.any(self.word())

    def counted(self):
        return self.any(dap.boolean) + self.any(dap.boolean) - self.any(dap.boolean)

    def scaled(self):
        return self.any(self.pick.choice([self.word(), dap.float32])) * self.any(dap.boolean)

    def rounded(self):
        word = self.pick.choice([self.word(), dap.int32, dap.int64])
        a, b = (self.any(self.word()).astype(word) for _ in range(2))
        places = self.pick.randrange(min(word.bits, 9))
        a = self.pick.choice([a, a * b, a * self.small(word)])
        half = min(1 << places >> 1, word.max)
        total = self.pick.choice([a, a + b, a + self.small(word), a + half, a + half])
        return (total >> places).astype(self.pick.choice([word, self.word()]))

    def scalar(self):
        scalars = [x for x in self.planes + self.variables if not x.shape and x.dtype.is_integer]
        a, b = (self.pick.choice(scalars).astype(word) for word in [self.word()] * 2)
        b = self.pick.choice([b, self.small(a.dtype)])
        return elementwise(self.pick.choice(BINARY["int"]), a, b).astype(dap.int32)

    def declare_small(self):
        word = self.word()
        start = dap.variable(self.small(word), word)
        shape = self.pick.choice([(), self.case.shape, self.case.shape, (DEPTH, *self.case.shape)])
        self.variables.append(dap.variable(start.broadcast(shape)))

    def fitting(self, variable):
        if variable.shape:
            return self.any(None, variable.ndim)
        return self.scalar()

    def accumulate(self):
        variable = self.pick.choice(self.variables)
        if variable.dtype.is_integer and (variable.shape or not self.masked):
            term = self.fitting(variable).astype(self.pick.choice([dap.boolean, self.word()]))
            term = term.astype(dap.int64 if self.pick.random() < 0.3 else variable.dtype)
            total = variable.astype(term.dtype)
            total = total + term if self.pick.random() < 0.7 else total - term
            variable.set(total.astype(variable.dtype))

    def _on_planes(statement):
        def restricted(self):
            every, self.variables = self.variables, [v for v in self.variables if v.shape]
            if self.variables:
                statement(self)
            self.variables = every

        return restricted

    assign, update, swap = map(_on_planes, (Writer.assign, Writer.update, Writer.swap))


class IntegerCase(Case):
    """It returns only some values, and of some only the low bits."""

    writer = IntegerWriter

    def returned(self, made, variables):
        pick = random.Random(self.seed)

        def some(planes):
            chosen = [x for x in planes if pick.random() < 0.4]
            cut = [x.astype(f"uint{pick.randint(1, 9)}") for x in planes if x.dtype.is_integer]
            return chosen + [x for x in cut if pick.random() < 0.7]

        return some(made) + made[-1:], some(variables)
