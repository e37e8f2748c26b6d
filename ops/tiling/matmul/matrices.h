#pragma once

// A batch of matrix products, as the tilings see it:
//
//   out[b, row, column] = the sum over `step` of lhs[b, row, step] * rhs[b, column, step]

#include <functional>
#include <string>

#include <kiln/op.h>

namespace kiln::ops::matmul {

/// One side of a product.
struct Factor {
  View matrices;  ///< [count, lines, depth], in the type to compute in.
  /// Which of them a member of the batch uses.
  std::function<Expr(const Expr& batch)> pick;
  bool runs_along_depth = true;  ///< In memory. Otherwise neighbouring lines are side by side.
  bool is_plain = false;         ///< Loading an element is one instruction.
  bool is_gathered = false;      ///< Neighbours in that order are near each other, but not one run.
  bool is_constant = false;      ///< It is the same in every launch.
  DType stored = f32;            ///< It holds each element exactly.

  const Expr& lines() const { return matrices.shape()[1]; }
  Expr load(const Expr& batch, const Expr& line, const Expr& step, const Site& site = {}) const {
    return matrices.load({pick(batch), line, step}, site);
  }
};

/// The sizes to tile for: a product's own, or the target's guess for those that only a launch knows.
struct Extents {
  std::int64_t batch = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t depth = 1;

  Extents swapped() const { return {batch, columns, rows, depth}; }
};

struct Product {
  Factor lhs;
  Factor rhs;
  Sink out;                        ///< [batch, rows, columns]
  bool runs_along_columns = true;  ///< In the memory of `out`.
  /// If it is f16 or bf16, both sides were widened from it.
  DType stored = f32;

  DType type() const { return lhs.matrices.dtype(); }
  const Expr& batch() const { return out.shape()[0]; }
  const Expr& rows() const { return out.shape()[1]; }
  const Expr& columns() const { return out.shape()[2]; }
  /// It may be 0.
  const Expr& depth() const { return lhs.matrices.shape()[2]; }

  Extents extents(const Target& target) const;
  /// For a tuning.
  std::string problem(const Extents& extents) const;
  /// The same work, with rows for columns.
  Product swapped() const;
  /// The same work if a condition on the params holds, and otherwise an empty batch.
  Product only_if(Builder& builder, const Expr& condition) const;
};

/// Matrices in the last two axes of a tensor, or their transposes.
struct Stack {
  View tensor;
  bool transposed = false;
  bool is_constant = false;

  Stack flipped() const { return {tensor, !transposed, is_constant}; }
};

/// Adds the kernels for `out = lhs @ rhs`, whose leading axes broadcast. The products are added up over those
/// along which `out` is broadcast.
void multiply(const OpCall& call, const std::string& name, const Stack& lhs, const Stack& rhs,
              const Sink& out);

void multiply_on_cpu(const OpCall& call, const std::string& name, const Product& product);
void multiply_on_gpu(const OpCall& call, const std::string& name, const Product& product);

}  // namespace kiln::ops::matmul
