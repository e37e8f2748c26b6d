#include "ir/core/typing.h"

#include <bit>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/core/tiles.h"
#include "ir/support/messages.h"

namespace kiln::ir {

namespace {

/// "i32, u32 or f32"
std::string list_types(const OpInfo& op) {
  std::string text;
  int left = std::popcount(op.types);
  for (const DType type : {i32, u32, i64, u64, f32, f64, boolean}) {
    if (!op.accepts(type)) continue;
    --left;
    text += fmt::format("{}{}", name_of(type), left > 1 ? ", " : left == 1 ? " or " : "");
  }
  return text;
}

/// The rules for one place, which also stands in for operands that have no place of their own.
class Checker {
 public:
  Checker(const Module& module, Span where) : module_(module), where_(where) {}

  void node(const Expr& expr) const {
    const OpInfo& op = info(expr->op);
    if (expr->op == Op::load || op.form == Form::atomic) return access(expr);
    if (expr->op == Op::slice || expr->op == Op::matrix_load) return slice(expr);
    if (is_matrix_instruction(expr->op)) return;  // Its operands are the matrix unit's business.
    well_formed(expr->args.size() == static_cast<std::size_t>(op.arity));
    if (op.form == Form::id) return well_formed(expr->type == u32 && expr->bits < 3);
    if (op.form == Form::tile) return;
    switch (expr->op) {
      case Op::constant:
      case Op::cast: return;
      case Op::ref: return reference(expr);
      case Op::bitcast: return bitcast(expr);
      case Op::select:
        has_type(expr->args[0], boolean, "the condition of `?:`");
        agree(expr->args[1], expr->args[2], "the arms of `?:`");
        return well_formed(expr->type == expr->args[1]->type);
      default: return operation(expr);
    }
  }

  void statement(const Stmt& stmt) const {
    shape(stmt);
    switch (stmt.kind) {
      case StmtKind::let:
      case StmtKind::var: return value_for(*stmt.symbol, stmt.value());
      case StmtKind::assign: return assignment(stmt);
      case StmtKind::evaluate:
        if (is_atomic(stmt.value()->op) || is_tile_operation(stmt) || is_warpgroup_step(stmt)) return;
        fail(ErrorCode::invalid_program, "the value of this expression is not used",
             "name it with `let`, or store it: only an atomic may stand as a statement.");
      case StmtKind::if_:
      case StmtKind::while_:
      case StmtKind::assert_:
        for (const Expr& condition : stmt.exprs) has_type(condition, boolean, "a condition");
        return;
      case StmtKind::for_:
        integer(stmt.exprs[0], "a loop's bound");
        agree(stmt.exprs[0], stmt.exprs[1], "the bounds of the loop");
        agree(stmt.exprs[0], stmt.exprs[2], "the bounds and the step of the loop");
        return well_formed(stmt.symbol->type == stmt.exprs[0]->type);
      default: return;
    }
  }

  void declaration(const Decl& decl) const {
    well_formed(decl.value || (decl.kind != DeclKind::let && decl.kind != DeclKind::require));
    if (decl.kind == DeclKind::require) return has_type(decl.value, boolean, "a condition");
    const SymbolKind kind = decl.kind == DeclKind::buffer ? SymbolKind::buffer
                            : decl.kind == DeclKind::view ? SymbolKind::view
                                                          : SymbolKind::uniform;
    well_formed(decl.symbol && decl.symbol->kind == kind);
    const Symbol& symbol = *decl.symbol;
    for (const Expr& dim : symbol.dims) integer(dim, "a dimension");
    if (decl.kind == DeclKind::view) return view(symbol);
    if (!decl.value) return;
    value_for(symbol, decl.value);
    if (decl.kind != DeclKind::let && decl.value->op != Op::constant) {
      fail_at(decl.value, ErrorCode::invalid_program,
              fmt::format("the initial value of {} is not a constant", in_quotes(symbol.name)),
              "give a number.");
    }
    if (decl.kind == DeclKind::buffer &&
        (symbol.access == BufferAccess::read || symbol.access == BufferAccess::read_write)) {
      fail_at(decl.value, ErrorCode::invalid_program,
              fmt::format("{} is given by the caller, so it cannot be filled", in_quotes(symbol.name)),
              "leave the value out, or make it a `write` or `scratch` buffer.");
    }
  }

  void integer(const Expr& expr, std::string_view role) const {
    if (is_integer(expr->type) && is_arithmetic(expr->type)) return;
    fail_at(expr, ErrorCode::type_mismatch,
            fmt::format("{} must be a 32- or 64-bit integer, but this is {}", role, name_of(expr->type)),
            how_to_convert(expr->type, u32));
  }

 private:
  bool in_cpp() const { return where_.file < module_.sources.size() && !module_.sources[where_.file].text; }

  /// A cast of `x`, in the language that the program was written in.
  std::string cast_to(DType type) const {
    if (!in_cpp()) return fmt::format("`{}(x)`", name_of(type));
    return fmt::format("`cast(kiln::{}, x)`", type == boolean ? "boolean" : name_of(type));
  }

  std::string how_to_convert(DType from, DType to) const {
    if (to == boolean && is_arithmetic(from)) return "compare it, as in `x != 0`.";
    return fmt::format("nothing converts implicitly: cast it to {}, as in {}.", name_of(to), cast_to(to));
  }

  [[noreturn]] void fail(ErrorCode code, std::string message, std::string fix,
                         const Symbol* about = nullptr) const {
    reject(module_, {code, where_, std::move(message), std::move(fix), about});
  }

  /// In C++ an operand may have been made far from its use, so only text is pointed into.
  [[noreturn]] void fail_at(const Expr& operand, ErrorCode code, std::string message, std::string fix,
                            const Symbol* about = nullptr) const {
    const Span own = operand->where;
    const bool in_text = own.line != 0 && own.file < module_.sources.size() && module_.sources[own.file].text;
    reject(module_, {code, in_text || where_.line == 0 ? own : where_, std::move(message), std::move(fix),
                     about != nullptr ? about : operand->symbol.get()});
  }

  /// For what no front end lets a user write.
  void well_formed(bool holds) const {
    if (!holds) bug(fmt::format("a malformed node or statement, from line {}", where_.line));
  }

  void has_type(const Expr& expr, DType type, std::string_view role, const Symbol* about = nullptr) const {
    if (expr->type == type) return;
    fail_at(expr, ErrorCode::type_mismatch,
            fmt::format("{} must be {}, but this is {}", role, name_of(type), name_of(expr->type)),
            how_to_convert(expr->type, type), about);
  }

  void value_for(const Symbol& target, const Expr& value) const {
    if (value->type != target.type) {
      has_type(value, target.type, "a value for " + in_quotes(target.name), &target);
    }
  }

  /// A variable often has its type from a literal, as in `var sum = 0`, and a cast to that would lose digits.
  void value_for_variable(const Symbol& target, const Expr& value) const {
    const DType type = value->type;
    if (type == target.type || type == boolean || target.type == boolean || !is_arithmetic(type)) return;
    const std::string declaration =
        in_cpp() ? fmt::format("k.var(\"{}\", kiln::{}, 0)", target.name, name_of(type))
                 : fmt::format("var {}: {} = 0", target.name, name_of(type));
    fail_at(value, ErrorCode::type_mismatch,
            fmt::format("a value for {} must be {}, but this is {}", in_quotes(target.name),
                        name_of(target.type), name_of(type)),
            fmt::format("give the variable that type, as in `{}`; or cast the value, as in {}.", declaration,
                        cast_to(target.type)),
            &target);
  }

  void agree(const Expr& first, const Expr& other, std::string_view what) const {
    if (first->type == other->type) return;
    fail_at(other, ErrorCode::type_mismatch,
            fmt::format("{} differ in type: {} and {}", what, name_of(first->type), name_of(other->type)),
            is_integer(first->type) && is_float(other->type)
                ? fmt::format("nothing converts implicitly: cast the {} to {}, as in {}.",
                              name_of(first->type), name_of(other->type), cast_to(other->type))
                : how_to_convert(other->type, first->type));
  }

  void accepts(const OpInfo& op, const Expr& operand) const {
    const DType type = operand->type;
    if (op.accepts(type)) return;
    std::string fix = "cast the operand to one of those.";
    if (!is_arithmetic(type)) {
      fix = fmt::format("{} is only for storage: cast it first, as in {}.", name_of(type),
                        cast_to(is_float(type)    ? f32
                                : is_signed(type) ? i32
                                                  : u32));
    } else if (op.op == Op::rem && is_float(type)) {
      fix = "floats have no `%`: write `x - y * trunc(x / y)`.";
    } else if (op.types == type_bit(boolean)) {
      fix = how_to_convert(type, boolean);
    }
    fail_at(operand, ErrorCode::type_mismatch,
            fmt::format("`{}` takes {}, not {}", op.name, list_types(op), name_of(type)), std::move(fix));
  }

  void operation(const Expr& expr) const {
    const OpInfo& op = info(expr->op);
    const Expr& first = expr->args.front();
    accepts(op, first);
    if (expr->op == Op::workgroup_shuffle) {
      has_type(expr->args[1], u32, "the invocation to read from");
    } else {
      for (const Expr& arg : expr->args) {
        if (arg->type != first->type) agree(first, arg, fmt::format("the operands of `{}`", op.name));
      }
    }
    well_formed(expr->type == op.result(first->type));
  }

  void reference(const Expr& expr) const {
    well_formed(expr->symbol && expr->symbol->type == expr->type);
    const Symbol& symbol = *expr->symbol;
    if (!symbol.is_array()) return;
    fail(ErrorCode::type_mismatch, in_quotes(symbol.name) + " is an array, not a value",
         fmt::format("take one element, as in `{}[{}]`.", symbol.name, symbol.dims.empty() ? "" : "i"),
         &symbol);
  }

  void bitcast(const Expr& expr) const {
    const DType from = expr->args[0]->type;
    const bool has_bool = from == boolean || expr->type == boolean;
    if (!has_bool && size_of(from) == size_of(expr->type)) return;
    fail(ErrorCode::type_mismatch,
         fmt::format("{} cannot be bitcast to {}: {}", name_of(from), name_of(expr->type),
                     has_bool ? "a bool has no fixed bits" : "they differ in size"),
         fmt::format("to convert the value, cast it: {}.", cast_to(expr->type)));
  }

  void element(const Symbol& array, std::span<const Expr> indices) const {
    if (!array.is_array()) {
      fail(ErrorCode::type_mismatch, in_quotes(array.name) + " is not an array", "leave the indices out.",
           &array);
    }
    if (indices.size() != array.dims.size()) {
      fail(ErrorCode::type_mismatch,
           fmt::format("{} has {}, but is given {}", in_quotes(array.name),
                       counted(array.dims.size(), "dimension", "dimensions"),
                       counted(indices.size(), "index", "indices")),
           "give one index for each dimension.", &array);
    }
    for (const Expr& index : indices) integer(index, "an index");
  }

  void slice(const Expr& expr) const {
    for (const Expr& index : expr->args) integer(index, "an index");
  }

  void writable(const Symbol& array) const {
    const Symbol& root = array.root();
    if (root.kind != SymbolKind::buffer || root.access != BufferAccess::read) return;
    fail(ErrorCode::invalid_program,
         fmt::format("{} is {}a `read` buffer, and cannot be written", in_quotes(array.name),
                     array.base ? "a view of " : ""),
         fmt::format("declare {} as `read_write`, or store to another buffer.", in_quotes(root.name)), &root);
  }

  void access(const Expr& expr) const {
    const OpInfo& op = info(expr->op);
    const auto values = static_cast<std::size_t>(op.arity);
    well_formed(expr->symbol && expr->symbol->type == expr->type && expr->args.size() >= values);
    const Symbol& array = *expr->symbol;
    element(array, indices_of(expr));
    if (expr->op == Op::load) return;
    writable(array);
    if (array.kind == SymbolKind::private_array) {
      fail(ErrorCode::invalid_program,
           fmt::format("`{}` needs a buffer or a shared array, but {} is private", op.name,
                       in_quotes(array.name)),
           "no other invocation sees it, so use a plain assignment.", &array);
    }
    if (!op.accepts(array.type)) {
      fail(ErrorCode::type_mismatch,
           fmt::format("`{}` takes an array of {}, not {}", op.name, list_types(op), name_of(array.type)),
           "change the array's type.", &array);
    }
    for (const Expr& value : std::span(expr->args).last(values)) value_for(array, value);
  }

  void assignment(const Stmt& stmt) const {
    const Symbol& target = *stmt.symbol;
    if (target.is_array() || !stmt.indices().empty()) {
      element(target, stmt.indices());
      writable(target);
    } else if (target.kind != SymbolKind::variable) {
      fail(ErrorCode::invalid_program, in_quotes(target.name) + " is not a variable, and cannot be assigned",
           target.kind == SymbolKind::value ? "declare it with `var` instead of `let`."
                                            : "copy it into a `var`, and assign to that.",
           &target);
    }
    if (target.kind == SymbolKind::variable) value_for_variable(target, stmt.value());
    value_for(target, stmt.value());
    if (!stmt.compound) return;
    const OpInfo& op = info(*stmt.compound);
    well_formed(op.form == Form::infix && !op.gives && !is_lazy(op.op));
    accepts(op, stmt.value());
  }

  void view(const Symbol& symbol) const {
    well_formed(symbol.base != nullptr);
    const Symbol& base = *symbol.base;
    if (base.kind != SymbolKind::buffer) {
      fail(ErrorCode::invalid_program, fmt::format("{} is not a buffer", in_quotes(base.name)),
           "make the view of a buffer itself.", &base);
    }
    if (symbol.type != base.type && base.access != BufferAccess::read) {
      fail(ErrorCode::type_mismatch,
           fmt::format("a view of {} must be {}: only a `read` buffer may be seen as another type",
                       in_quotes(base.name), name_of(base.type)),
           "give the view the buffer's type, and `bitcast` its elements.", &base);
    }
    if (!symbol.strides.empty() && symbol.strides.size() != symbol.dims.size()) {
      fail(ErrorCode::invalid_program,
           fmt::format("{} has {}, but {}", in_quotes(symbol.name),
                       counted(symbol.dims.size(), "dimension", "dimensions"),
                       counted(symbol.strides.size(), "stride", "strides")),
           "give one stride for each dimension.");
    }
    for (const Expr& stride : symbol.strides) integer(stride, "a stride");
    if (symbol.offset) integer(symbol.offset, "an offset");
  }

  /// That the statement has the fields that its kind uses.
  void shape(const Stmt& stmt) const {
    const std::size_t exprs = stmt.exprs.size();
    const std::size_t blocks = stmt.blocks.size();
    const auto declares = [&](SymbolKind kind) { return stmt.symbol && stmt.symbol->kind == kind; };
    for (const Expr& expr : stmt.exprs) well_formed(static_cast<bool>(expr));
    switch (stmt.kind) {
      case StmtKind::let: return well_formed(exprs == 1 && declares(SymbolKind::value));
      case StmtKind::var:
        return well_formed(exprs == 1 && (declares(SymbolKind::variable) ||
                                          declares(SymbolKind::private_array) || declares(SymbolKind::tile)));
      case StmtKind::shared: return well_formed(exprs == 0 && declares(SymbolKind::shared_array));
      case StmtKind::assign: return well_formed(exprs >= 1 && stmt.symbol);
      case StmtKind::evaluate:
      case StmtKind::assert_: return well_formed(exprs == 1);
      case StmtKind::if_: return well_formed(exprs >= 1 && (blocks == exprs || blocks == exprs + 1));
      case StmtKind::for_: return well_formed(exprs == 3 && blocks == 1 && declares(SymbolKind::counter));
      case StmtKind::while_: return well_formed(exprs == 1 && blocks == 1);
      case StmtKind::region: return well_formed(exprs == 0 && blocks == 1);
      default: return well_formed(blocks == 0);
    }
  }

  const Module& module_;
  Span where_;
};

}  // namespace

void check_node(const Module& module, const Expr& expr) { Checker(module, expr->where).node(expr); }

void check_statement(const Module& module, const Stmt& stmt) { Checker(module, stmt.where).statement(stmt); }

void check_declaration(const Module& module, const Decl& decl) {
  Checker(module, decl.where).declaration(decl);
}

void check_integer(const Module& module, const Expr& expr, std::string_view role) {
  Checker(module, expr->where).integer(expr, role);
}

}  // namespace kiln::ir
