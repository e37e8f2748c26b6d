#pragma once

// The problem: show that a bounds check cannot fail, in integers that wrap, and in a time that is linear in
// the kernel.
//
// The method: each integer becomes a linear form over unknowns (inequalities.h). What is not linear, such as
// a load, a quotient or a product of two unknowns, is a new unknown with a range and a few facts. A sum
// equals its form only where the facts show that it does not wrap. `require`, the ids, loop bounds and the
// branches around a statement add facts. To decide `a < b`, the unknowns of `b - a - 1 >= 0` are eliminated
// by those facts, the latest first, as in Fourier-Motzkin elimination but with a fixed budget. So the prover
// may fail, but is never wrong.
//
// For example, under `if 4 * g + 3 < n`, with g below 2^20, the access a[4 * g + j] in `for j in 0..4` has
// the goal n - 4g - j - 1 >= 0. The fact j <= 3 leaves n - 4g - 4 >= 0, which is the branch's condition.

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "ir/core/module.h"
#include "passes/analysis/inequalities.h"

namespace kiln::passes {

/// What is known about integers and conditions at one point of a kernel. A walk over the kernel tells it of
/// each declaration and branch on the way. Variables and memory may hold anything.
class Prover {
 public:
  /// Starts from the module's `let`s and `require`s.
  explicit Prover(const ir::Module& module);

  /// Runs `body` with the kernel's ids known, and then forgets all that was learnt in it.
  void in_kernel(const ir::Kernel& kernel, const std::function<void()>& body);

  void define(const ir::Symbol& let, const ir::Expr& value);
  /// For the body of the `for` whose counter this is.
  void define_counter(const ir::Symbol& counter, const ir::Expr& lo, const ir::Expr& hi,
                      const ir::Expr& step);
  void assume(const ir::Expr& condition, bool holds);

  /// Runs `body`, then forgets what was assumed in it.
  void scoped(const std::function<void()>& body);

  /// The value of a condition here, if that can be proven.
  std::optional<bool> decide(const ir::Expr& condition);

 private:
  /// One expression. An integer is congruent to `form` modulo its width, and equal to `self`.
  struct Value {
    ir::Op op = ir::Op::load;
    DType type = u32;
    Linear form = {};
    Linear self = {};
    bool may_wrap = false;  ///< Otherwise `form` is `self`.
    std::array<const Value*, 2> operands = {};
  };
  using Operands = std::vector<const Value*>;

  void define_ids(const ir::Kernel& kernel);
  const Value* analyze(const ir::Expr& expr);
  const Value* analyze_leaf(const ir::Expr& expr);
  const Value* analyze_integer(ir::Op op, DType type, const Operands& operands);
  const Value* ring_operation(ir::Op op, DType type, const Operands& operands);
  const Value* multiply(DType type, const Value& a, const Value& b);
  const Value* divide(ir::Op op, DType type, const Value& a, const Value& b);
  const Value* divide_by_constant(bool remainder, DType type, const Value& a, Wide divisor);
  const Value* one_of(ir::Op op, DType type, const Value& a, const Value& b);

  const Value* keep(Value value) { return &values_.emplace_back(std::move(value)); }
  const Value* exact(DType type, const Linear& linear) { return keep({ir::Op::load, type, linear, linear}); }
  const Value* within(DType type, Interval range, std::vector<Linear> cases = {});
  const Value* wrapping(DType type, Linear form);
  /// A linear form that equals the value here: `form`, if the facts now show that it does not wrap.
  Linear equal_form(const Value& value);
  bool fits(const Linear& linear, DType type) const;

  void assume(const Value& condition, bool holds, int& budget);
  std::optional<bool> decide(const Value& condition, int& budget);
  std::optional<bool> decide_comparison(const Value& condition);

  LinearSystem system_;
  std::deque<Value> values_;
  std::unordered_map<const ir::Symbol*, const Value*> symbols_;
  std::map<std::pair<ir::Op, std::uint64_t>, const Value*> ids_;
  using Division = std::pair<const Value*, std::uint64_t>;
  /// Quotient and remainder, by dividend and constant divisor, so that the two are known to belong together.
  std::map<Division, std::array<const Value*, 2>> divisions_;
  std::vector<Division> division_order_;
  std::unordered_map<const Value*, bool> truths_;
  std::vector<const Value*> truth_order_;
};

}  // namespace kiln::passes
