// Dot products of bytes in the builder.

#include <kiln/kiln.h>

#include "expect.h"

int main() {
  kiln::Builder b("dot4");
  const kiln::Expr x = b.param("x", kiln::u32);
  const kiln::Array out = b.write("out", kiln::i32, {3});
  b.kernel("main", {{1}, {1}}, [&](kiln::Kernel&) {
    out(0) = dot4_i8(x, x);
    out(1) = dot4_u8(x, x);
    out(2) = dot4_u8_i8(x, x);
  });
  expect(holds<int>(kiln::Device::open("cpu").compile(b.finish()).run({{"x", 0x02ff}})["out"],
                    {5, 65029, -251}));
  expect(kiln::Target::cuda().has(kiln::Target::Feature::integer_dot));
}
