#pragma once

// What the GPU's two tilings of a product share. A workgroup computes one tile of the result, over one part
// of the depth.

#include <array>
#include <functional>
#include <string>

#include "ops/tiling/matmul/matrices.h"

namespace kiln::ops::matmul {

/// The invocations that keep a multiprocessor busy.
inline constexpr std::int64_t busy_invocations = 256;

struct Blocking {
  std::int64_t rows, columns;
  std::int64_t slice;  ///< The steps of the depth that shared memory holds at a time.
  std::array<std::int64_t, 2> workgroup;
  std::int64_t fill;  ///< Split-K aims at so many invocations for each multiprocessor.

  std::int64_t invocations() const { return workgroup[0] * workgroup[1]; }
};

/// By a model of the card: the invocations on the multiprocessor that gets the most, times the steps of each.
double invocation_steps(const Target& target, const Blocking& blocking, const Extents& extents);

struct Block {
  Expr batch, top, left;
  Expr first, end;  ///< Of its part of the depth.
  /// Call it once, with what stores the tile.
  std::function<void(const std::function<void(const Sink&)>&)> store;
};

void add_blocks(const OpCall& call, const std::string& name, const Product& p, const Blocking& blocking,
                const std::function<void(Kernel&, const Block&)>& body);

/// For a product whose `stored` type suits the target's matrix units.
void multiply_on_units(const OpCall& call, const std::string& name, const Product& p);

}  // namespace kiln::ops::matmul
