#pragma once

// The loops that pointwise ops and sums share: broadcasting, tiling and reduction, for each target.

#include <cstdint>
#include <functional>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops {

using PositionBody = std::function<void(Kernel& k, const Dims& indices)>;

/// A computation at every position of a shape.
struct ElementwiseLoop {
  Dims shape = {};
  std::vector<View> inputs = {};   ///< Each broadcasts to `shape`.
  std::vector<Sink> outputs = {};  ///< Each has as many elements as `shape`, and broadcasts to it.
  /// From an element of each input, in the type to compute in, to an element of each output, and then for
  /// `sum` the term to add.
  std::function<std::vector<Expr>(const std::vector<Expr>& elements)> formula = {};
  bool widens = true;      ///< Otherwise the formula sees half types as they are stored.
  PositionBody body = {};  ///< Statements for each position, in place of the formula.
  bool is_long =
      false;  ///< The formula is hundreds of operations, and slow to compile for several vectors at once.
};

/// The formula of a copy, or of a plain sum.
inline std::vector<Expr> unchanged(const std::vector<Expr>& elements) { return elements; }

enum class Reducer : std::uint8_t { sum, min, max };

/// Whether `shape`, broadcast to `to`, repeats elements.
bool is_broadcast(const Dims& shape, const Dims& to);

/// Pieces of a loop run past its end, and their bounds must not wrap: this limits the elements of `shape`.
void require_headroom(const OpCall& call, const Dims& shape);

/// For a tuning. A reduction keeps the shape `kept`.
std::string problem_of(const OpCall& call, std::string_view part, const ElementwiseLoop& loop,
                       const Dims& kept = {});

/// Adds the kernel that stores the loop's outputs.
void map(const OpCall& call, const ElementwiseLoop& loop);

/// Adds the kernel that stores each element of `from`, with its bits, in `to`, whose shape it broadcasts to.
void copy(const OpCall& call, const View& from, const Sink& to);

/// Adds a kernel that runs `body` at each position, with neighbours along the last axis side by side.
void for_each(const OpCall& call, const Dims& shape, const PositionBody& body);

/// Adds a kernel that runs `body` at each of {outer, inner}, for a body that walks along an axis between
/// those.
void for_each_line(const OpCall& call, const Expr& outer, const Expr& inner, const PositionBody& body);

/// Adds kernels that store the loop's outputs, and that add up its terms over each axis along which `shape`
/// is broadcast. `totals` is flat, with as many elements as `shape`, and the terms have its compute type.
/// The order of the additions depends only on the sizes, the target and the tuning.
void sum(const OpCall& call, const ElementwiseLoop& loop, const Dims& shape, const Sink& totals);

/// The same, with another way to combine the terms. The least of no terms is the type's greatest value.
void reduce(const OpCall& call, const ElementwiseLoop& loop, const Dims& shape, const Sink& totals,
            Reducer reducer);

// What a reducer does: to no terms, to two, and to one from each of `run` invocations, or from all.
Expr identity(Reducer reducer, DType type);
Expr combine(Reducer reducer, const Expr& a, const Expr& b);
Expr combine_workgroup(Reducer reducer, const Expr& x, std::uint32_t run = 0);

}  // namespace kiln::ops
