#pragma once

// What the tilings for GPUs share.

#include <cstdint>
#include <functional>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops::gpu {

/// The invocations whose accesses should be neighbours: the target's subgroup, but from 32 to 64.
std::int64_t warp_size(const Target& target);
/// The invocations to put in a workgroup where nothing else decides.
std::int64_t usual_workgroup(const Target& target);
/// The usual size, and then the others that are worth timing.
std::vector<std::int64_t> workgroup_sizes(const Target& target);

/// The power of two, at most `most`, that covers `count`.
std::int64_t covering(std::int64_t count, std::int64_t most);

/// How many neighbouring elements of rows of this length an invocation should take, out of at most `most`, a
/// power of two. Each row must start a pack, and a length that only a launch knows is hoped to.
std::int64_t pack_width(const Target& target, const Expr& length, std::int64_t most);

/// Whether products of this type should be written with `tile_product`. Only CUDA's units are used for bf16.
inline bool multiplies_on_units(const Target& target, DType type) {
  return (type == f16 || (type == bf16 && target.compute_capability() != 0)) &&
         target.has(Target::Feature::matrix_units) && !target.has(Target::Feature::invariant);
}
/// The shared memory that a matrix of such a type takes as its operand, once the compiler has padded its
/// rows.
constexpr std::int64_t operand_bytes(std::int64_t rows, std::int64_t columns) {
  return rows * (2 * columns + 16);
}

/// A block of a matrix on its way to shared memory, in the variables of a workgroup. Between `fetch` and
/// `put` the loads are in flight, and other work hides their latency. Neighbouring invocations take
/// neighbouring packs of a row.
class Transfer {
 public:
  struct Block {
    std::int64_t rows = 1;
    std::int64_t columns = 1;
    std::int64_t pack = 1;  ///< It divides `columns`.
    /// Whether an invocation's rows should be neighbours, so that they share the arithmetic of their
    /// addresses.
    bool keeps_rows_together = false;
    /// Whether it is stored by columns. A warp then takes only eight of them, which Side::pitch puts in
    /// different banks.
    bool is_transposed = false;
  };

  Transfer(Kernel& k, std::int64_t invocations, DType type, const Block& block);

  void fetch(const std::function<Expr(const Expr& row, const Expr& column)>& load) const;
  void put(const std::function<void(const Expr& row, const Expr& column, const Expr& value)>& store) const;

 private:
  /// One invocation's pack.
  struct Pack {
    Expr row;
    Expr column;
    Expr exists;
    std::vector<Var> values = {};
  };
  void each_element(
      const std::function<void(const Expr& row, const Expr& column, const Var& value)>& body) const;

  Kernel& k_;
  std::vector<Pack> packs_;
};

}  // namespace kiln::ops::gpu
