#include <algorithm>
#include <bit>
#include <map>

#include "ir/operators.h"
#include "ir/rewriter.h"
#include "passes/passes.h"

namespace kiln::passes {

using namespace ir;

namespace {

// Each expansion ends with a barrier after its last read, so all of one type can use the same array.
class CollectiveExpander : public Rewriter {
 public:
  explicit CollectiveExpander(bool keep_reductions) : keep_reductions_(keep_reductions) {}

 private:
  /// An invocation's place in the run that it works with.
  struct Run {
    std::uint32_t size;
    Expr self;  ///< In the workgroup.
    Expr lane;  ///< In the run.
    SymbolRef slots;
  };

  void on_kernel(const Kernel& kernel) override {
    slots_.clear();
    Block body = rewrite(kernel.body);
    for (const auto& [type, array] : slots_) emit({StmtKind::shared, kernel.where, array});
    for (Stmt& stmt : body) emit(std::move(stmt));
  }

  Expr on_expr(const Expr& expr) override {
    if (!is_collective(expr->op)) return expr;
    const Expr& value = expr->args[0];
    const auto size = expr->bits == 0 ? kernel().invocations() : static_cast<std::uint32_t>(expr->bits);
    if (size == 1) return value;
    if (expr->op == Op::workgroup_scan) return scan(run_of(size, value->type), value);
    if (expr->op == Op::workgroup_shuffle) return shuffle(run_of(size, value->type), value, expr->args[1]);
    if (keep_reductions_) return expr;
    const Op combine = expr->op == Op::workgroup_sum   ? Op::add
                       : expr->op == Op::workgroup_min ? Op::min
                                                       : Op::max;
    return reduce(run_of(size, value->type), combine, value);
  }

  Run run_of(std::uint32_t size, DType type) {
    const std::uint32_t invocations = kernel().invocations();
    SymbolRef& slots = slots_[type];
    if (!slots)
      slots = make_symbol({SymbolKind::shared_array, "exchange", type, where(), {constant(invocations)}});
    const Expr self = id(Op::local_index);
    return {size, self, size == invocations ? self : atom(self & (size - 1)), slots};
  }

  void publish(const Run& run, const Expr& value) {
    assign(run.slots, {run.self}, value);
    barrier();
  }

  Expr fetch(const Run& run, const Expr& lane) {
    Expr value = read(run.slots, {run.self - run.lane + lane});
    barrier();
    return value;
  }

  Expr reduce(const Run& run, Op combine, const Expr& value) {
    publish(run, value);
    for (std::uint32_t s = std::bit_ceil(run.size) / 2; s > 0; s /= 2) {
      if_(run.lane < std::min(s, run.size - s), [&] {
        assign(run.slots, {run.self},
               call(combine, {load(run.slots, {run.self}), load(run.slots, {run.self + s})}));
      });
      barrier();
    }
    return fetch(run, constant(0U));
  }

  Expr scan(const Run& run, const Expr& value) {
    const SymbolRef sum = var("sum", value);
    for (std::uint32_t s = 1; s < run.size; s *= 2) {
      const Expr held = read(sum);
      publish(run, held);
      if_(run.lane >= s, [&] { assign(sum, held + load(run.slots, {run.self - s})); });
      barrier();
    }
    return read(sum);
  }

  Expr shuffle(const Run& run, const Expr& value, const Expr& source) {
    publish(run, value);
    return fetch(run, source % run.size);
  }

  bool keep_reductions_;
  std::map<DType, SymbolRef> slots_;
};

}  // namespace

Module expand_collectives(const Module& module, const Target& target) {
  return CollectiveExpander(target.is_cpu()).run(module);
}

}  // namespace kiln::passes
