#include "ops/library/movement/last_writers.h"

#include <cstdint>

#include "ops/core/shapes.h"
#include "ops/tiling/elementwise.h"

namespace kiln::ops {

LastWriters::LastWriters(const OpCall& call, const Dims& positions, std::size_t axis, const Place& place)
    : axis_(axis) {
  if (fixed(positions[axis]) == 1) return;
  Builder& b = call.builder();
  // More than half of it stays empty, so a search ends soon.
  const Expr size = product(positions) * 2 + 1;
  const Table table = {b.scratch("writers", u32, {size, 2}, 0), b.scratch("writer_entries", u32, positions)};
  for_each(call, positions, [&](Kernel& k, const Dims& at) {
    place(k, at, [&](const Expr& where) {
      constexpr std::uint32_t golden_ratio = 0x9e3779b1;
      const Expr key = k.let("key", where + 1);
      const Expr mixed = k.let("mixed", key * golden_ratio);
      const Var entry = k.var("entry", (mixed ^ mixed >> 15) % size);
      const Var held = k.var("held", atomic_compare_exchange(table.entries(entry, 0), 0, key));
      k.while_([&] { return held != 0 && held != key; },
               [&] {
                 entry = (entry + 1) % size;
                 held = atomic_compare_exchange(table.entries(entry, 0), 0, key);
               });
      atomic_max(table.entries(entry, 1), at[axis]);
      table.found.at(at) = entry;
    });
  });
  table_ = table;
}

Expr LastWriters::is_last(const Dims& position) const {
  return table_ ? table_->entries(table_->found.at(position), 1) == position[axis_] : Expr(true);
}

}  // namespace kiln::ops
