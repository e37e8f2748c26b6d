#include "ir/text/print.h"

#include <unordered_set>

#include <fmt/core.h>

#include "ir/core/names.h"
#include "ir/core/syntax.h"
#include "ir/core/tiles.h"
#include "ir/text/print_expr.h"
#include "ir/text/strings.h"

namespace kiln::ir {

namespace {

bool is_u32_one(const Expr& expr) { return as_constant(expr) == Scalar(1U); }

class Printer {
 public:
  std::string run(const Module& module) {
    // Callers know params and buffers by name, so those choose first.
    for (const bool views : {false, true}) {
      for (const Decl& decl : module.decls) {
        if (decl.symbol && (decl.kind == DeclKind::view) == views) declare(*decl.symbol);
      }
    }
    out_ = fmt::format("program {} {{\n", module.name);
    for (const Decl& decl : module.decls) {
      out_ += "  ";
      declaration(decl);
      out_ += '\n';
    }
    for (const Kernel& each : module.kernels) {
      if (!out_.ends_with("{\n")) out_ += '\n';
      kernel(each);
    }
    out_ += "}\n";
    return std::move(out_);
  }

 private:
  /// Brings the symbol into scope, under its own name if that is valid and free.
  void declare(const Symbol& symbol) {
    std::string chosen = symbol.name;
    const bool is_memory = symbol.kind == SymbolKind::buffer || symbol.kind == SymbolKind::view;
    if (!(is_memory ? is_buffer_name : is_valid_name)(chosen) || taken_.contains(chosen)) {
      const std::string stem = is_identifier(chosen) ? chosen + "_" : "t";
      std::size_t& count = numbered_[stem];
      do {
        chosen = stem + std::to_string(++count);
      } while (taken_.contains(chosen));
      renames_[&symbol] = chosen;
    } else if (!is_identifier(chosen)) {
      renames_[&symbol] = '`' + chosen + '`';
    }
    taken_.insert(chosen);
    scope_.push_back(std::move(chosen));
  }

  void leave(std::size_t mark) {
    for (; scope_.size() > mark; scope_.pop_back()) taken_.erase(scope_.back());
  }

  const std::string& name(const Symbol& symbol) const { return printed_name(symbol, renames_); }

  void expr(std::string_view before, const Expr& value, Context context) {
    out_ += before;
    print_expr(out_, value, context, renames_);
  }

  void list(std::string_view open, std::span<const Expr> items, std::string_view close) {
    out_ += open;
    for (std::size_t i = 0; i < items.size(); ++i) expr(i == 0 ? "" : ", ", items[i], Context::none);
    out_ += close;
  }

  /// `keyword name: type[dims]`
  void annotated(std::string_view keyword, const Symbol& symbol) {
    out_ += fmt::format("{} {}: ", keyword, name(symbol));
    if (symbol.kind == SymbolKind::buffer) {
      out_ += fmt::format("{} ", access_names.at(static_cast<std::size_t>(symbol.access)));
      if (symbol.is_constant && symbol.access == BufferAccess::read) out_ += "const ";
    }
    out_ += name_of(symbol.type);
    if (symbol.is_array()) list("[", symbol.dims, "]");
  }

  void definition(std::string_view keyword, const Symbol& symbol, const Expr& value) {
    if (!symbol.is_array()) return expr(fmt::format("{} {} = ", keyword, name(symbol)), value, Context::none);
    annotated(keyword, symbol);
    expr(" = ", value, Context::given);
  }

  void check(std::string_view keyword, const Expr& condition, std::string_view message) {
    expr(keyword, condition, Context::given);
    out_ += ", " + to_string_literal(message);
  }

  void declaration(const Decl& decl) {
    if (decl.kind == DeclKind::require) return check("require ", decl.value, decl.text);
    const Symbol& symbol = *decl.symbol;
    if (decl.kind == DeclKind::let) return definition("let", symbol, decl.value);
    annotated(decl.kind == DeclKind::param ? "param" : symbol.base ? "view" : "buffer", symbol);
    if (decl.value) expr(" = ", decl.value, Context::given);
    if (symbol.base) out_ += " of " + name(*symbol.base);
    if (!symbol.strides.empty()) list(" strides(", symbol.strides, ")");
    if (symbol.offset) list(" offset(", {&symbol.offset, 1}, ")");
  }

  void axes(std::string_view open, std::span<const Expr> sizes) {
    while (sizes.size() > 1 && is_u32_one(sizes.back())) sizes = sizes.first(sizes.size() - 1);
    list(open, sizes, ")");
  }

  void kernel(const Kernel& kernel) {
    numbered_ = {};
    out_ += "  kernel " + kernel.name;
    const auto& [x, y, z] = kernel.workgroup;
    axes(" workgroup(", std::array{constant(x), constant(y), constant(z)});
    axes(" groups(", kernel.groups);
    block(kernel.body, 1);
    out_ += '\n';
  }

  void block(const Block& body, std::size_t depth) {
    const std::size_t mark = scope_.size();
    out_ += " {\n";
    for (const Stmt& stmt : body) {
      out_.append(2 * (depth + 1), ' ');
      statement(stmt, depth + 1);
      out_ += '\n';
    }
    out_.append(2 * depth, ' ');
    out_ += '}';
    leave(mark);
  }

  void statement(const Stmt& stmt, std::size_t depth) {
    if (stmt.declares() && stmt.kind != StmtKind::for_) declare(*stmt.symbol);
    switch (stmt.kind) {
      case StmtKind::let: return definition("let", *stmt.symbol, stmt.value());
      case StmtKind::var:
        return definition(is_tile(stmt.symbol) ? "tile" : "var", *stmt.symbol, stmt.value());
      case StmtKind::shared: return annotated("shared", *stmt.symbol);
      case StmtKind::assign: return assignment(stmt);
      case StmtKind::evaluate: return expr("", stmt.exprs[0], Context::none);
      case StmtKind::if_: return branches(stmt, depth);
      case StmtKind::for_:
        return is_parallel(stmt) ? parallel_loop(ParallelLoop(stmt), depth) : for_loop(stmt, depth);
      case StmtKind::while_:
        expr("while ", stmt.exprs[0], Context::given);
        return block(stmt.blocks[0], depth);
      case StmtKind::break_: out_ += "break"; return;
      case StmtKind::continue_: out_ += "continue"; return;
      case StmtKind::return_: out_ += "return"; return;
      case StmtKind::barrier: out_ += "barrier"; return;
      case StmtKind::assert_: return check("assert ", stmt.exprs[0], stmt.text);
      case StmtKind::print:
        out_ += "print " + to_string_literal(stmt.text);
        return list(stmt.exprs.empty() ? "" : ", ", stmt.exprs, "");
      case StmtKind::region:
        out_ += "region " + to_string_literal(stmt.text);
        return block(stmt.blocks[0], depth);
    }
  }

  void assignment(const Stmt& stmt) {
    out_ += name(*stmt.symbol);
    if (stmt.symbol->is_array()) list("[", stmt.indices(), "]");
    expr(fmt::format(" {}= ", stmt.compound ? info(*stmt.compound).name : ""), stmt.value(), Context::given);
  }

  void branches(const Stmt& stmt, std::size_t depth) {
    for (std::size_t i = 0; i < stmt.blocks.size(); ++i) {
      if (i > 0) out_ += " else";
      if (i < stmt.exprs.size()) expr(i > 0 ? " if " : "if ", stmt.exprs[i], Context::given);
      block(stmt.blocks[i], depth);
    }
  }

  void parallel_loop(const ParallelLoop& loop, std::size_t depth) {
    const std::size_t mark = scope_.size();
    declare(*loop.row);
    out_ += fmt::format("parallel for {} in 0..{}", name(*loop.row), loop.rows);
    if (loop.column) {
      declare(*loop.column);
      out_ += fmt::format(", {} in 0..{}", name(*loop.column), loop.columns);
    }
    block(*loop.body, depth);
    leave(mark);
  }

  void for_loop(const Stmt& stmt, std::size_t depth) {
    const std::size_t mark = scope_.size();
    declare(*stmt.symbol);
    out_ += fmt::format("{}for {} in ", stmt.hint == Hint::unroll ? "unroll " : "", name(*stmt.symbol));
    expr("", stmt.exprs[0], shows_type(stmt.exprs) ? Context::given : Context::none);
    expr("..", stmt.exprs[1], Context::given);
    const Expr& step = stmt.exprs[2];
    if (step->op != Op::constant || step->bits != 1) expr(" step ", step, Context::given);
    block(stmt.blocks[0], depth);
    leave(mark);
  }

  std::string out_;
  Renames renames_;
  std::unordered_set<std::string> taken_;
  std::vector<std::string> scope_;
  std::unordered_map<std::string, std::size_t> numbered_;  // The last number given to each stem.
};

}  // namespace

std::string print(const Module& module) { return Printer().run(module); }

}  // namespace kiln::ir
