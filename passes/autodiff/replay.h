#pragma once

// The problem: the adjoint of a statement needs the values that it had, and the kernel has overwritten some.
//
// The method: each block is run again, just ahead of its own adjoint, so that its `let`s are in scope. Every
// variable and array has a home: the block that declares it, or the kernel for a buffer. Only the replay of
// its home writes it. The replay of a block further in reads it directly if nothing has written it since, and
// otherwise reads a tape, which the home's replay filled. All is written out, and `prune` then removes what
// no adjoint uses.
//
//   var h = 0.0                       var h = 0.0
//   for t in 0..n {             =>    for t in 0..n { tape[t] = h; h = h * a[t] }
//     h = h * a[t]                    for t from n - 1 down {
//   }                                   let old = tape[t]; (the adjoint of old * a[t])
//                                     }

#include "ir/core/rewriter.h"
#include "passes/autodiff/prune.h"
#include "passes/autodiff/tapes.h"

namespace kiln::autodiff {

/// The forward half of a kernel's reverse.
class Replayer : public ir::Rewriter {
 public:
  /// Without `needs` it writes a draft, whose tapes are only variables, to find those out.
  Replayer(const Outline& outline, Declarations& declarations, const Needs* needs);

  /// Prunes what has been written, and gives what that needs. Throws if it needs the order in which atomics
  /// ran.
  Needs finish(const ir::Module& module, ir::Block& body, const Symbols& observed);

 protected:
  /// Runs the block's statements again, but for its tail.
  void replay(const ir::Block& block);
  /// Emits `body` for each trip of a loop whose block has been replayed, with its counter and its tapes in
  /// place.
  void each_trip_in_order(const ir::Stmt& loop, const Body& body);
  void each_trip_reversed(const ir::Stmt& loop, const Body& body);
  bool has_checkpoints(const ir::Stmt& loop) const { return checkpoints_.contains(&loop); }

  /// A barrier that stays if the kernel reads any array that it writes and shares.
  void shared_barrier();
  /// Notes such an array.
  void shares(const ir::SymbolRef& array) { barrier_needs_.emplace(&array->root(), any_shared_.get()); }
  /// Declares a shared array at the top of the kernel, and perhaps zeroes it there.
  void declare_shared(const ir::SymbolRef& array, bool is_zeroed);
  /// Emits `body` for each element of an array of the kernel's, or for this invocation's share of them.
  void each_element(const ir::Symbol& array, bool is_shared_out,
                    const std::function<void(const std::vector<ir::Expr>&)>& body);
  std::vector<ir::Expr> rewritten(std::span<const ir::Expr> atoms);

  const Outline& outline_;

 private:
  /// One replay of some statements.
  struct Run {
    int level = 0;
    ir::SymbolRef barriers = {};    ///< The symbol of its barriers.
    bool fills_tapes = true;        ///< Those of its level.
    const Symbols* only = nullptr;  ///< If set, the objects of its level that it may write.
  };
  struct Kept {
    Checkpoints plan;
    std::unordered_map<const void*, Tape> tapes = {};  ///< By variable, private array or store.
  };

  Run begin_run(int level);
  void run(std::span<const ir::Stmt> stmts, const Run& how);
  void run_access(const ir::Stmt& stmt, const Run& how);
  void run_loop(const ir::Stmt& loop, Run how);
  void renew_tiles(const ir::Block& block);
  void declare_tapes(const ir::Stmt& stmt);
  void declare_checkpoints(const ir::Stmt& loop, Kept& kept);
  std::vector<ir::Expr> slots_of(const ir::Stmt& read) const;
  ir::Expr count_trips(const ir::Stmt& loop);
  void enter_trip(const ir::Stmt& loop, const ir::Expr& trip);
  void counted_loop(const ir::Stmt& loop, const Body& body);

  /// Saves or restores the state at the start of a segment.
  void transfer(const ir::Stmt& loop, const ir::Expr& segment, bool saves);
  void transfer_elements(const ir::Stmt& loop, const ir::Block& block, const ir::Expr& segment, bool saves);

  Tapes storage_;
  const Needs* needs_;
  std::unordered_map<const ir::Stmt*, Tape> tapes_;  ///< By read.
  std::unordered_map<const ir::Stmt*, Kept> checkpoints_;
  std::unordered_map<const ir::Stmt*, ir::Expr> trips_, slots_, counts_;  ///< By loop.
  std::vector<std::tuple<ir::SymbolRef, int, const ir::Stmt*>>
      reads_;  ///< Each with its level and its source.
  std::vector<std::pair<ir::SymbolRef, const ir::Stmt*>>
      atomics_;                                                 ///< Stand-ins for what their order decides.
  std::vector<std::pair<ir::SymbolRef, ir::SymbolRef>> tiles_;  ///< Each copy, with its shared array.
  ir::Block declared_, zeroing_;
  BarrierNeeds barrier_needs_;
  ir::SymbolRef any_shared_ = ir::make_symbol({});
  std::vector<ir::SymbolRef> barrier_symbols_;
};

}  // namespace kiln::autodiff
