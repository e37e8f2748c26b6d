#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "ir/core/operators.h"
#include "ir/core/rewriter.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::passes {

using namespace ir;

namespace {

// Each expansion has a barrier after its last read, so all of one type can use the same array.
class CollectiveExpander : public Rewriter {
 public:
  explicit CollectiveExpander(const Target& target) : target_(target) {}

 private:
  /// An invocation's place in the run that it works with. The run is made of whole rows, within which the
  /// target can shuffle without memory.
  struct Run {
    std::uint32_t size;
    std::uint32_t row;  ///< A power of two.
    Expr self;          ///< In the workgroup.
    Expr lane;          ///< In the run.
  };

  void on_kernel(const Kernel& kernel) override {
    slots_.clear();
    Block body = rewrite(kernel.body);
    for (const auto& [type, array] : slots_) emit({StmtKind::shared, kernel.where, array});
    for (Stmt& stmt : body) emit(std::move(stmt));
  }

  Expr on_expr(const Expr& expr) override {
    if (info(expr->op).form != Form::collective) return expr;
    const Expr& value = expr->args[0];
    const auto size = expr->bits == 0 ? kernel().invocations() : static_cast<std::uint32_t>(expr->bits);
    if (size == 1) return value;
    if (expr->op == Op::workgroup_scan) return scan(run_of(size), value);
    if (expr->op == Op::workgroup_shuffle) return shuffle(run_of(size), value, expr->args[1]);
    if (!target_.has(Target::Feature::simt)) return expr;
    const Op combine = expr->op == Op::workgroup_sum   ? Op::add
                       : expr->op == Op::workgroup_min ? Op::min
                                                       : Op::max;
    return reduce(run_of(size), combine, value);
  }

  /// The invocations of this kernel that can shuffle among themselves.
  std::uint32_t widest_row() const {
    const auto invocations = static_cast<int>(kernel().invocations());
    const bool is_whole =
        invocations % target_.subgroup_size() == 0 && invocations <= target_.max_invocations();
    const bool shuffles = target_.has(Target::Feature::shuffles) &&
                          (is_whole || target_.has(Target::Feature::partial_subgroups));
    return shuffles ? static_cast<std::uint32_t>(target_.subgroup_size()) : 1;
  }

  Run run_of(std::uint32_t size) {
    const Expr self = id(Op::local_index);
    return {size, std::gcd(size, widest_row()), self,
            size == kernel().invocations() ? self : atom(self & (size - 1))};
  }

  /// Returns the array in which every invocation can then read the others' values.
  SymbolRef publish(const Run& run, const Expr& value) {
    SymbolRef& slots = slots_[value->type];
    if (!slots) {
      slots = make_symbol(
          {SymbolKind::shared_array, "exchange", value->type, where(), {constant(kernel().invocations())}});
    }
    assign(slots, {run.self}, value);
    barrier();
    return slots;
  }

  Expr shuffle_in_row(const Run& run, const Expr& value, const Expr& source) {
    return atom(collective(Op::workgroup_shuffle, {value, source}, run.row));
  }

  // In a row both partners of a step combine, so all end with the result. The operations commute.
  Expr reduce(const Run& run, Op combine, const Expr& value) {
    Expr result = run.size == run.row ? value : reduce_column(run, combine, value);
    for (std::uint32_t s = run.row / 2; s > 0; s /= 2)
      result = atom(call(combine, {result, shuffle_in_row(run, result, run.self ^ s)}));
    return result;
  }

  /// The steps that combine different rows. Each invocation makes the last few itself, which spares barriers.
  Expr reduce_column(const Run& run, Op combine, const Expr& value) {
    constexpr std::uint32_t max_rows = 8;
    const SymbolRef slots = publish(run, value);
    std::uint32_t left = run.size;
    while (left > max_rows * run.row) {
      const std::uint32_t s = std::bit_ceil(left) / 2;
      if_(run.lane < left - s, [&] {
        assign(slots, {run.self}, call(combine, {load(slots, {run.self}), load(slots, {run.self + s})}));
      });
      barrier();
      left = s;
    }
    const Expr top = atom((run.size == kernel().invocations() ? constant(0U) : run.self & ~(run.size - 1)) +
                          (run.self & (run.row - 1)));
    std::vector<Expr> column;
    for (std::uint32_t at = 0; at < left; at += run.row) column.push_back(read(slots, {top + at}));
    barrier();
    emit_halving(*this, combine, column);
    return column[0];
  }

  Expr scan(const Run& run, const Expr& value) {
    const SymbolRef sum = var("sum", run.row == 1 ? value : scan_nearby(run, value));
    for (std::uint32_t s = run.row; s < run.size; s *= 2) {
      const Expr held = read(sum);
      const SymbolRef slots = publish(run, held);
      if_(run.lane >= s, [&] { assign(sum, held + load(slots, {run.self - s})); });
      barrier();
    }
    return read(sum);
  }

  /// The steps that are shorter than a row. They reach into the row before, so each row repeats that one's
  /// steps. Those go wrong only in its first lanes, which no later step reaches.
  Expr scan_nearby(const Run& run, const Expr& value) {
    Expr before;
    if (run.size > run.row) {
      before = read(publish(run, value), {max(run.self, run.row) - run.row});
      barrier();
    }
    Expr sum = value;
    for (std::uint32_t s = 1; s < run.row; s *= 2) {
      Expr earlier = shuffle_in_row(run, sum, run.self - s);
      if (before) {
        const Expr across = shuffle_in_row(run, before, run.self - s);
        earlier = select((run.self & (run.row - 1)) >= s, earlier, across);
        before = atom(before + across);
      }
      sum = atom(select(run.lane >= s, sum + earlier, sum));
    }
    return sum;
  }

  Expr shuffle(const Run& run, const Expr& value, const Expr& source) {
    if (run.size == run.row) return shuffle_in_row(run, value, source);
    Expr result = read(publish(run, value), {run.self - run.lane + source % run.size});
    barrier();
    return result;
  }

  Target target_;
  std::map<DType, SymbolRef> slots_;
};

}  // namespace

Module expand_collectives(const Module& module, const Target& target) {
  return CollectiveExpander(target).run(module);
}

}  // namespace kiln::passes
