#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <kiln/expr.h>

#include "ir/builder/recording.h"
#include "ir/builder/reflection.h"

namespace kiln::detail {

/// The state that a Builder shares with its kernels, expressions and arrays.
class Recorder : public std::enable_shared_from_this<Recorder> {
 public:
  explicit Recorder(const std::string& name) : recording_{.module = {.name = name}} {}

  const ir::Module& module() const { return recording_.module; }
  ir::Span span(Where where);
  /// As in reflection.h.
  std::uint32_t add_sources(const ir::Module& module);

  std::size_t kernels() const { return kernels_; }
  ScopeId scope() const { return current_; }
  bool is_open(ScopeId scope) const { return recording_.scopes[scope].open; }
  bool in_loop() const { return recording_.scopes[current_].loop != 0; }
  /// Each throws unless the builder is there. `what` is the subject of the message.
  void expect_in_kernel(const std::string& what, Where where) const;
  void expect_outside_kernels(const std::string& what, Where where) const;
  void expect_unfinished(Where where) const;

  /// Notes that `node` is made now, or with `original` if there is one.
  void made(const ir::Expr& node, const ir::Node* original = nullptr);
  /// The same for a load, whose C++ statement lasts as long as `site`.
  void made_load(const ir::Expr& node, const Site& site);
  /// Runs an atomic or a collective here, and returns the step that it shares with those of its C++
  /// statement.
  StepId run_effect(const ir::Expr& node, const Site& site);
  /// Whether the C++ statement that began the effects at `step` is still being evaluated.
  bool is_running(StepId step) const { return step == effect_step_; }
  void end_cpp_statement(bool had_effect);

  // Each of these checks its argument and adds it to the open block.
  StepId add(ir::Stmt stmt);
  StepId add(ir::Decl decl);
  StepId add(ir::Kernel kernel);
  /// Adds to the start of the kernel instead, and returns the kernel's scope.
  ScopeId add_shared(ir::Stmt stmt);
  /// Records `body` as the next block of `owner`.
  void block(StepId owner, const std::function<void()>& body);

  /// Throws if a param or buffer that callers bind has this symbol's name already.
  void claim_name(const ir::SymbolRef& symbol);
  /// The names that Builder::region has opened, outermost first.
  std::vector<std::string>& regions() { return regions_; }

  /// What a `let` outside the kernels names; null for a param.
  ir::Expr value_of(const ir::Symbol& uniform) const;
  /// From now on, kernels, requirements and assertions are located here instead of where they are written.
  ir::Span blame(Where where) { return blamed_.emplace(span(where)); }

  ir::Module finish(Where where);

 private:
  StepId append(Step step);
  StepId now() const { return recording_.steps.size(); }

  Recording recording_;
  ScopeId current_ = 0;
  StepId kernel_ = 0;
  std::size_t kernels_ = 0;
  StepId effect_step_ = never;
  /// The loads of the C++ statement being evaluated, and the nodes made since the first of them.
  std::vector<const ir::Node*> unsequenced_;
  std::unordered_map<const char*, std::uint32_t> files_;
  std::unordered_map<std::string, ir::Span> claimed_;
  std::unordered_map<const ir::Symbol*, ir::Expr> lets_;
  std::vector<std::string> regions_;
  std::optional<ir::Span> blamed_;
  bool abandoned_ = false;
  bool finished_ = false;
};

}  // namespace kiln::detail
