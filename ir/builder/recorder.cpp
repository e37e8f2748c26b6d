#include "ir/builder/recorder.h"

#include "ir/builder/call.h"
#include "ir/core/reject.h"
#include "ir/core/typing.h"

namespace kiln {

Site::~Site() {
  if (recorder_) recorder_->end_cpp_statement(has_effect_);
}

namespace detail {

void fail(Where where, ErrorCode code, std::string message, std::string fix) {
  throw Error(code, std::move(message), std::move(fix), {where.file_name(), where.line(), where.column()});
}

ir::Span Recorder::span(Where where) {
  std::vector<ir::Source>& sources = recording_.module.sources;
  const auto [file, is_new] = files_.emplace(where.file_name(), sources.size());
  if (is_new) sources.push_back({where.file_name()});
  return {file->second, where.line(), where.column()};
}

std::uint32_t Recorder::add_sources(const ir::Module& module) {
  std::vector<ir::Source>& sources = recording_.module.sources;
  const auto first = static_cast<std::uint32_t>(sources.size());
  for (ir::Source source : module.sources) {
    if (source.calls) {
      source.calls = std::make_shared<std::vector<ir::InlinedCall>>(*source.calls);
      for (ir::InlinedCall& call : *source.calls) call.where.file += first;
    }
    sources.push_back(std::move(source));
  }
  return first;
}

void Recorder::expect_unfinished(Where where) const {
  if (!finished_) return;
  fail(where, ErrorCode::invalid_program, "the builder of " + ir::in_quotes(module().name) + " is finished",
       "make a new Builder, and new params and buffers from it, for each program.");
}

void Recorder::expect_in_kernel(const std::string& what, Where where) const {
  expect_unfinished(where);
  if (current_ != 0) return;
  fail(where, ErrorCode::invalid_program, what + " can be used only inside a kernel",
       "move it into the body that is given to Builder::kernel.");
}

void Recorder::expect_outside_kernels(const std::string& what, Where where) const {
  expect_unfinished(where);
  if (current_ == 0) return;
  fail(where, ErrorCode::invalid_program, what + " cannot be declared inside a kernel",
       "move it ahead of the call to Builder::kernel.");
}

void Recorder::made(const ir::Expr& node, const ir::Node* original) {
  Birth birth{node, current_, now()};
  if (const auto found = recording_.births.find(original); found != recording_.births.end()) {
    birth.scope = found->second.scope;
    birth.time = found->second.time;
  } else if (!unsequenced_.empty() || node->op == ir::Op::load) {
    unsequenced_.push_back(node.get());
  }
  recording_.births.emplace(node.get(), std::move(birth));
}

void Recorder::made_load(const ir::Expr& node, const Site& site) {
  made(node);
  Build::watch(site, shared_from_this(), false);
}

// C++ may evaluate the parts of a statement in any order. So its effects share one step, where they are later
// put in left-to-right order, and its loads count as made after that step, even those that came first.
StepId Recorder::run_effect(const ir::Expr& node, const Site& site) {
  if (effect_step_ == never) {
    const std::vector<const ir::Node*> earlier = std::move(unsequenced_);
    append({});  // Where the loads of earlier statements are kept, if these effects overwrite them.
    effect_step_ = append({});
    for (const ir::Node* each : earlier) recording_.births.at(each).time = now();
  }
  if (node->symbol) recording_.writes[&node->symbol->root()].push_back(effect_step_ - 1);
  recording_.births.emplace(node.get(), Birth{node, current_, effect_step_});
  recording_.effects.push_back(node);
  Build::watch(site, shared_from_this(), true);
  return effect_step_;
}

void Recorder::end_cpp_statement(bool had_effect) {
  unsequenced_.clear();
  if (had_effect) effect_step_ = never;
}

StepId Recorder::append(Step step) {
  end_cpp_statement(true);
  const StepId id = now();
  step.scope = current_;
  step.end = id + 1;
  recording_.steps.push_back(std::move(step));
  recording_.scopes[current_].steps.push_back(id);
  return id;
}

StepId Recorder::add(ir::Stmt stmt) {
  ir::check_statement(module(), stmt);
  if (stmt.kind == ir::StmtKind::assign) recording_.writes[&stmt.symbol->root()].push_back(now());
  if (stmt.kind == ir::StmtKind::barrier) recording_.barriers.push_back(now());
  if (stmt.kind == ir::StmtKind::assert_) stmt.where = blamed_.value_or(stmt.where);
  std::vector<ir::Expr> exprs = std::move(stmt.exprs);
  return append({std::move(stmt), std::move(exprs)});
}

StepId Recorder::add(ir::Decl decl) {
  ir::check_declaration(module(), decl);
  if (decl.kind == ir::DeclKind::require) decl.where = blamed_.value_or(decl.where);
  if (decl.kind == ir::DeclKind::let) lets_.emplace(decl.symbol.get(), decl.value);
  if (decl.kind == ir::DeclKind::let || decl.kind == ir::DeclKind::require)
    return append({decl, {decl.value}});
  const ir::Symbol& symbol = *decl.symbol;
  std::vector<ir::Expr> exprs = symbol.dims;
  exprs.insert(exprs.end(), symbol.strides.begin(), symbol.strides.end());
  if (symbol.offset) exprs.push_back(symbol.offset);
  return append({decl, std::move(exprs)});
}

StepId Recorder::add(ir::Kernel kernel) {
  kernel.where = blamed_.value_or(kernel.where);
  std::vector<ir::Expr> groups(kernel.groups.begin(), kernel.groups.end());
  kernel_ = append({std::move(kernel), std::move(groups)});
  ++kernels_;
  return kernel_;
}

ir::Expr Recorder::value_of(const ir::Symbol& uniform) const {
  const auto found = lets_.find(&uniform);
  return found == lets_.end() ? ir::Expr() : found->second;
}

ScopeId Recorder::add_shared(ir::Stmt stmt) {
  Step& kernel = recording_.steps[kernel_];
  std::get<ir::Kernel>(kernel.item).body.push_back(std::move(stmt));
  return kernel.blocks.front();
}

void Recorder::block(StepId owner, const std::function<void()>& body) {
  const ScopeId outer = current_;
  const ScopeId inner = recording_.scopes.size();
  const auto* stmt = std::get_if<ir::Stmt>(&recording_.steps[owner].item);
  const ScopeId loop = stmt != nullptr && stmt->is_loop() ? inner : recording_.scopes[outer].loop;
  recording_.scopes.push_back({outer, owner, recording_.scopes[outer].depth + 1, loop});
  recording_.steps[owner].blocks.push_back(inner);
  current_ = inner;
  const auto close = [&] {
    end_cpp_statement(true);
    recording_.scopes[inner].open = false;
    recording_.steps[owner].end = now();
    current_ = outer;
  };
  try {
    if (body) body();
  } catch (...) {
    abandoned_ = true;
    close();
    throw;
  }
  close();
}

void Recorder::claim_name(const ir::SymbolRef& symbol) {
  const auto [first, is_new] = claimed_.emplace(symbol->name, symbol->where);
  if (!is_new) ir::reject_duplicate(module(), symbol->name, symbol->where, first->second);
}

ir::Module Recorder::finish(Where where) {
  expect_unfinished(where);
  if (current_ != 0) {
    fail(where, ErrorCode::invalid_program, "`finish` is called inside a kernel",
         "call it after Builder::kernel has returned.");
  }
  if (abandoned_) {
    fail(where, ErrorCode::invalid_program, "a kernel was left half built by an exception",
         "fix that error, and build the program again with a new Builder.");
  }
  finished_ = true;
  ir::Module module = assemble(recording_);
  make_names_unique(module);
  // Expressions that outlive the builder should not keep all this alive.
  recording_.steps = {};
  recording_.effects = {};
  recording_.births = {};
  return module;
}

}  // namespace detail
}  // namespace kiln
