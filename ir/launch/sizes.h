#pragma once

// What follows from a program's params: the size of each buffer, view and grid, and all that must hold before
// a kernel runs. It is worked out once, as formulas. A device and the reference evaluate those for each
// launch, and an export prints them as C and JSON, so the three cannot disagree.

#include <functional>

#include <kiln/tensor.h>

#include "ir/core/module.h"
#include "ir/eval/formulas.h"

namespace kiln::ir {

/// Where the elements of a buffer or a view lie, counted in its own elements from the buffer's start.
struct Geometry {
  Shape dims;
  Shape strides;
  std::int64_t offset = 0;
  std::uint64_t elements = 0;
};

/// Everything about one run that follows from the params.
struct Sizes {
  std::unordered_map<const Symbol*, Scalar> uniforms;  ///< Every param and outer `let`.
  std::unordered_map<const Symbol*, Geometry> arrays;  ///< Every buffer and view.
  std::vector<std::array<std::uint32_t, 3>> groups;    ///< By kernel.
  std::vector<Scalar> values;                          ///< Of each of Sizing::formulas.
};

class Sizing {
 public:
  struct Check {
    Expr fails;
    Span where;
    /// `values` are those of the formulas, for which it has failed. An export has none.
    std::function<Diagnostic(const std::vector<Scalar>* values)> describe;
  };
  struct Array {
    std::vector<Expr> dims = {};  ///< u64, as are the next two.
    Expr elements = {};           ///< It stops at 2^32, which only a view with strides may reach.
    Expr offset = {};             ///< A view's.
  };

  /// The module must outlive it.
  Sizing(const Module& module);
  Sizing(const Sizing&) = delete;
  Sizing& operator=(const Sizing&) = delete;
  ~Sizing() = default;

  /// Throws for the first check that fails.
  Sizes evaluate(const Params& params) const;
  /// The two halves of that. The first reuses the memory of `values`.
  void evaluate(const Params& params, std::vector<Scalar>& values) const;
  Sizes sizes_of(const std::vector<Scalar>& values) const;
  /// Adds a check, unless it cannot fail or repeats an earlier one.
  void check(Check check);

  const Module& module;
  Formulas formulas;
  /// Each `require`, which is there to explain a bad size, and then the sizes.
  std::vector<Check> checks;
  std::unordered_map<const Symbol*, Array> arrays;
  std::vector<std::array<Expr, 3>> groups;  ///< By kernel; u64.
  std::unordered_map<const Symbol*, Expr> uniforms;

 private:
  std::vector<bool> is_checked_;  // By position among the formulas.
};

/// The param or `let` that stands alone as a size, but for casts to its own type; otherwise null.
const Symbol* lone_name(const Expr& expr);

}  // namespace kiln::ir
