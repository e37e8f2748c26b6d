#pragma once

#include <functional>
#include <map>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "backends/cpu/frame.h"

namespace kiln::cpu {

/// Writes the code that one strip runs between two barriers.
///
/// A branch that differs between lanes becomes a mask. While the strip is full its body is also written
/// without one, for the usual case that every lane goes the same way.
class Strip {
 public:
  struct Mode : Active {
    int copies = 0;  ///< How many enclosing bodies are written twice.
    int forks = 0;   ///< The same, for a shared quotient.
  };
  using Body = std::function<void(const Mode&)>;

  /// `number` is a u32: which of the workgroup's strips this is.
  Strip(Frame& frame, Value number);

  Value number() const { return number_; }
  /// The `local_index` of lane 0.
  Value first_index() { return ops_.scalar(id(ir::Op::local_index, 0)); }
  /// Which lanes stand for an invocation. It is varying only where the layout has partial strips.
  const Lanes& exists() const { return exists_; }

  void emit(const ir::Stmt& stmt, const Mode& mode);
  /// What these statements declare is not to be used after them.
  void emit(std::span<const ir::Stmt> block, const Mode& mode);
  /// Writes `body` for the lanes in which `condition` holds, if there are any.
  void when(const Lanes& condition, const Mode& mode, const Body& body);

  /// The value of an atom.
  Lanes value(const ir::Expr& atom);
  /// The present value of a `let`, a counter or a variable.
  Lanes value(const ir::Symbol& symbol);
  /// Declares a `let`, a counter or a variable.
  void define(const ir::Symbol& symbol, const Lanes& value, Value mask = {});

 private:
  struct Variable {
    Value address;
    Value declared_under;  ///< Lanes outside this mask never read it.
  };

  bool varies(const ir::Symbol& variable) const {
    return !lane_ && frame_.analysis.in_strip.varies(variable);
  }
  void let(const ir::Stmt& stmt, const Mode& mode);
  Lanes evaluate(const ir::Expr& expr, const Mode& mode);
  std::vector<Lanes> values(std::span<const ir::Expr> atoms);
  const Lanes& id(ir::Op op, std::uint64_t axis) const { return ids_.at({op, axis}); }
  void define_ids();
  void update(const ir::Expr& atomic, const Mode& mode);
  void assign(const ir::Stmt& stmt, const Mode& mode);
  void fill(const ir::Symbol& array, const Lanes& value);
  Array memory_of(const ir::Symbol& array);
  /// The same, and notes the access for the report.
  Array access(const ir::Symbol& array, const Lanes& index, ir::Span where, ir::AccessKind kind,
               const Mode& mode);
  void report(const ir::Stmt& assertion, const Mode& mode);

  // In strip_control.cpp.
  /// Whether a body may be written a second time, without a mask.
  bool grant_copy(const Mode& mode);
  /// If `rest` starts by dividing a flat index, writes it twice: first for a strip whose lanes share the
  /// quotient. Returns whether it did.
  bool fork_on_quotient(std::span<const ir::Stmt> rest, const Mode& mode);
  void branch(const ir::Stmt& stmt, const Mode& mode);
  void loop(const ir::Stmt& stmt, const Mode& mode);
  void uniform_loop(const ir::Stmt& stmt, const std::vector<Lanes>& range, const Mode& mode);
  void divergent_while(const ir::Stmt& stmt, unsigned stragglers, const Mode& mode);
  void divergent_for(const ir::Stmt& stmt, unsigned stragglers, const Mode& mode);
  Value extreme_span(const Lanes& span, bool greatest);
  /// Runs `trip` under the mask `starters`, and then under the mask that it returns, while more lanes than
  /// `stragglers` are left. `finish` gets the rest, if there are any.
  void while_many(Value starters, unsigned stragglers, const Mode& mode,
                  const std::function<Value(const Mode&)>& trip, const Body& finish);
  /// Writes one trip of a loop, and returns whether it breaks.
  std::optional<Lanes> trip(const ir::Stmt& loop, const Mode& mode);

  // In strip_scalar.cpp.
  /// One lane of a strip, by itself. It knows no values yet.
  Strip(Frame& frame, Value number, Value lane);
  /// Up to how many lanes are faster by themselves than in a vector, in a loop that diverges.
  unsigned scalar_lanes(const ir::Stmt& loop, const Mode& mode);
  /// Runs a loop for each active lane in turn. A `for` takes its bounds and step from `range`.
  void lane_by_lane(const ir::Stmt& loop, std::vector<Lanes> range, const Mode& mode);
  /// LlvmBuilder::for_, for a counter of 32 bits.
  void scalar_for(const std::vector<Lanes>& range, const std::function<Value(Value)>& body);

  Frame& frame_;
  LlvmBuilder& b_;
  LaneOps& ops_;
  Accessor& memory_;
  Value number_;
  Value lane_;  ///< Null for a whole strip.
  Lanes exists_;
  Value range_length_;  ///< In a loop whose lanes count through a range together: the length of that range.
  std::map<std::pair<ir::Op, std::uint64_t>, Lanes> ids_;
  std::unordered_map<const ir::Symbol*, Lanes> values_;
  std::unordered_set<const ir::Symbol*> defined_ahead_;  ///< With an earlier load of their run, or division.
  std::unordered_map<const ir::Symbol*, Variable> variables_;
};

/// Whether another trip of a `for` follows the one with this counter.
Lanes has_next_trip(LaneOps& ops, const Lanes& counter, const Lanes& hi, const Lanes& step);

}  // namespace kiln::cpu
