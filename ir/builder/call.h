#pragma once

// What the builder's public handles hold, and how expressions are made from them.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <kiln/builder.h>

#include "ir/builder/recorder.h"
#include "ir/core/literals.h"

namespace kiln::detail {

struct ExprState {
  std::shared_ptr<Recorder> recorder = {};  ///< Null if it is made only of constants.
  ir::Expr node = {};
  ScopeId scope = 0;
  std::optional<ir::LiteralNeeds> untyped = {};  ///< As in ir::MaybeTyped.
  StepId atomic = 0;                             ///< The step of the latest atomic under it, or 0.
};

/// A variable or an array.
struct Storage {
  std::shared_ptr<Recorder> recorder;
  ir::SymbolRef symbol;
  ScopeId scope = 0;
  Dims shape = {};
};

/// The builder's way into the private parts of its handles.
struct Build {
  static Expr expr(ExprState state);
  /// Throws if the Expr has no value.
  static const ExprState& state(const Expr& expr, Where where = {});

  static Recorder& recorder(const Builder& builder) { return *builder.recorder_; }
  static bool is_given(const Operand& operand) { return operand.where_.has_value(); }
  static const Expr& value(const Operand& operand) { return operand.value_; }
  static Where where(const Operand& operand) { return operand.where_.value_or(Where()); }
  static Where where(const Site& site) { return site.where_; }
  /// Makes `site` tell the recorder when it ends.
  static void watch(const Site& site, std::shared_ptr<Recorder> recorder, bool has_effect);

  template <class Handle>
  static Handle handle(Storage storage) {
    Handle result;
    result.storage_ = std::make_shared<const Storage>(std::move(storage));
    return result;
  }
  static const Storage& storage(const Array& array) { return *array.storage_; }
  /// Throws if the variable has been moved from.
  static const Storage& storage(const Var& variable, Where where = {});
  static Element element(Expr load) { return Element(std::move(load)); }
};

/// One call into the builder. It checks that all it is given belongs to one builder and is in scope, and
/// makes nodes that are located at the call.
class Call {
 public:
  explicit Call(Where where, std::shared_ptr<Recorder> recorder = {});

  /// Each checks its argument, and adopts its builder.
  const ExprState& take(const Expr& expr);
  ir::SymbolRef take(const Storage& storage);
  ir::Expr take_load(const Element& element);

  /// The expression's node. A literal takes `wanted`, or with none its default; any other keeps its type.
  ir::Expr typed(const Expr& expr, std::optional<DType> wanted = {});
  std::vector<ir::Expr> typed_each(const Dims& exprs);
  DType common_type(std::span<const Expr> operands);

  /// An operator, a function or `select`.
  Expr operation(ir::Op op, std::span<const Expr> operands);
  /// `Op::cast` or `Op::bitcast`.
  Expr conversion(ir::Op op, DType type, const Expr& operand);
  /// Checks a new node, and notes that it is made here.
  Expr value(const ir::Expr& node);
  Element load(const Storage& array, const Dims& indices, const Site& site);
  /// Runs an atomic or a collective.
  Expr effect(const ir::Expr& node, const Site& site);
  /// A handle on a node, with no checks.
  Expr wrap(ir::Expr node, std::optional<ir::LiteralNeeds> untyped = {}) const;

  /// Null until something that has a builder is taken.
  const std::shared_ptr<Recorder>& recorder() const { return recorder_; }
  Where where() const { return where_; }
  ir::Span span() const { return recorder_ ? recorder_->span(where_) : ir::Span(); }
  [[noreturn]] void fail(ErrorCode code, std::string message, std::string fix) const;

 private:
  void adopt(const std::shared_ptr<Recorder>& recorder, ScopeId scope, const std::string& what);
  void check(const ir::Expr& node) const;
  std::vector<ir::MaybeTyped> take_each(std::span<const Expr> exprs);
  ir::Expr fitted(Scalar literal, DType type) const;

  Where where_;
  std::shared_ptr<Recorder> recorder_;
  StepId atomic_ = 0;
};

Array declare_view(const std::string& name, DType type, const Dims& shape, const Array& buffer,
                   const Layout& layout, Call call);

/// A size that the language wants as a u32 constant. `what` is the subject of the message.
std::uint32_t constant_size(Call& call, const Expr& size, const std::string& what);

}  // namespace kiln::detail
