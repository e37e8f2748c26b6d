#pragma once

// What softmax, the normalisations and their kin share: a few passes over each row of a tensor, with
// reductions between them. An op gives only its formula:
//
//   Rows rows(call, type, {axis});
//   const Line x = rows.input(call.input("input"));
//   const Line e = exp(x - row_max(x));
//   rows.output(call.output("out", type), e / row_sum(e));
//   rows.emit();
//
// Reductions that do not depend on each other share a pass.

#include <string>
#include <vector>

#include "ops/tiling/elementwise.h"
#include "ops/tiling/rows/line.h"

namespace kiln::ops {

/// All that is to be computed for each row.
struct RowProblem {
  struct Total {
    Sink sink;
    Line terms;
  };
  struct Check {
    Line condition;
    std::string message;
  };

  DType type = f32;  ///< To compute in.
  ElementwiseLoop operands = {};
  Dims per_row = {};                  ///< The operands' shape, with 1 along a row.
  std::vector<bool> is_reduced = {};  ///< By axis.
  std::vector<Line> outputs = {};     ///< One for each of the operands' sinks.
  std::vector<Total> totals = {};
  std::vector<Check> checks = {};

  /// Whether a tensor that broadcasts to the operands' shape changes along a row.
  bool varies(const Dims& shape) const;
  /// The number of elements in a row.
  Expr length() const;
};

class Rows {
 public:
  /// A row is the elements that differ only along `axes`.
  Rows(const OpCall& call, const TensorType& type, const std::vector<std::size_t>& axes);

  DType type() const { return problem_.type; }
  /// The shape of a tensor with one element for each row.
  const Dims& per_row() const { return problem_.per_row; }
  /// What to divide a sum by for the mean: the row's length, but 1 for an empty row.
  Line count() const;

  /// It broadcasts to the rows' shape. A half type is widened.
  Line input(const View& view);
  /// It has the rows' shape, or `per_row()`.
  void output(const Sink& sink, const Line& value);
  /// For each position of a row, the sum over all rows. The sink has as many elements as a row.
  void total(const Sink& sink, const Line& terms);
  /// A fault unless `condition`, which is one value for a row, holds.
  void check(const Line& condition, const std::string& message);

  /// Adds the kernels.
  void emit() const;

 private:
  const OpCall& call_;
  RowProblem problem_;
};

}  // namespace kiln::ops
