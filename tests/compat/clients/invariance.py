"""Invariance, from Python."""

import kiln

IS_FIRST = kiln.parse("""program is_first {
  buffer x: read f32[]
  kernel main workgroup(1) groups(1) { assert x[] == 16777216, "the sum has another order" }
}""")

# Added in order, each 1 is lost beside 2^24.
lhs, rhs = [2.0**24] + [1.0] * 63, [1.0] * 64
program = kiln.op("matmul", lhs=lhs, rhs=rhs, invariant=True)
kiln.evaluate(IS_FIRST, x=kiln.Device("cpu").compile(program)(lhs=lhs, rhs=rhs)["out"])
kiln.evaluate(IS_FIRST, x=kiln.evaluate("matmul", lhs=lhs, rhs=rhs, invariant=True)["out"])
