"""What these tests share."""

import kiln
import pytest

SAXPY = """program saxpy {
  type F = f32
  param n: u32
  param a: f32 = 2
  buffer x: read F[n]
  buffer y: read_write F[n]
  kernel main workgroup(64) groups(ceil_div(n, 64)) {
    let i = global_id.x
    if i < n { y[i] = F(a * f32(x[i]) + f32(y[i])) }
  }
}"""

GATHER = """program gather {
  param n: u32
  param m: u32
  buffer table: read f32[m]
  buffer index: read i32[n]
  buffer out: write f32[n]
  kernel main workgroup(1) groups(n) { out[group_id.x] = table[index[group_id.x]] }
}"""

# It takes any strided matrix where it lies.
COPY = """program copy {
  type F = f32
  param rows: u32; param columns: u32; param down: u32; param across: u32; param length: u32
  buffer memory: read F[length]
  view x: F[rows, columns] of memory strides(down, across)
  buffer out: write F[rows, columns]
  kernel main workgroup(1) groups(columns, rows) { out[group_id.y, group_id.x] = x[group_id.y, group_id.x] }
}"""


def error_of(action, /, *arguments, **values):
    with pytest.raises(kiln.Error) as caught:
        action(*arguments, **values)
    assert caught.value.fix
    assert str(caught.value).endswith(f"Fix: {caught.value.fix}")
    return caught.value
