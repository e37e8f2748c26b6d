#include "ir/launch/sizes.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "ir/core/relevant_names.h"
#include "ir/eval/arithmetic.h"
#include "ir/runtime/layout.h"
#include "ir/support/messages.h"

namespace kiln::ir {

namespace {

__extension__ using Wide = __int128;

Wide exact(Scalar integer) {
  return is_signed(integer.type()) ? Wide{integer.to_int()} : Wide{integer.bits()};
}

bool cast_changes(Scalar from, Scalar to) {
  if (!is_float(from.type())) return exact(from) != exact(to);
  const double whole = std::trunc(from.to_double());
  return !(std::abs(whole) < 0x1p65) || static_cast<Wide>(whole) != exact(to);
}

/// Whether an integer result differs from what unbounded integers would give.
bool overflows(Op op, std::span<const Scalar> operands, Scalar result) {
  if (!is_integer(result.type())) return false;
  if (op == Op::cast) return cast_changes(operands[0], result);
  const Wide a = exact(operands.front());
  const Wide b = exact(operands.back());
  const Wide got = exact(result);
  Wide product = 0;
  switch (op) {
    case Op::add: return a + b != got;
    case Op::sub: return a - b != got;
    case Op::mul: return __builtin_mul_overflow(a, b, &product) || product != got;
    case Op::neg: return -a != got;
    case Op::abs: return got < 0;
    case Op::div:
    case Op::ceil_div: return b == -1 && -a != got;
    case Op::shl: return a != 0 && (b < 0 || b > 63 || a * (Wide{1} << static_cast<int>(b)) != got);
    default: return false;
  }
}

struct Value {
  Scalar scalar;
  const Node* overflow = nullptr;  ///< The first operation that overflowed on the way to it.
};

/// The operand of `?:`, `&&` or `||` that decides its value.
std::size_t chosen_operand(Op op, bool first) {
  if (op == Op::select) return first ? 1 : 2;
  return first == (op == Op::logical_and) ? 1 : 0;
}

class SizeChecker {
 public:
  explicit SizeChecker(const Module& module) : module_(module) {}

  Sizes run(const std::unordered_map<const Symbol*, Scalar>& params) {
    // A `require` is there to explain a bad size, so all of them come before any size.
    for (const Decl& decl : module_.decls) {
      if (decl.kind == DeclKind::param) define(*decl.symbol, {params.at(decl.symbol.get())});
      if (decl.kind == DeclKind::let) define(*decl.symbol, evaluate(decl.value));
      if (decl.kind == DeclKind::require) check_require(decl);
    }
    for (const Decl& decl : module_.decls) {
      if (decl.kind == DeclKind::buffer) sizes_.arrays.emplace(decl.symbol.get(), buffer_geometry(decl));
      if (decl.kind == DeclKind::view) sizes_.arrays.emplace(decl.symbol.get(), view_geometry(decl));
    }
    for (const Kernel& kernel : module_.kernels) sizes_.groups.push_back(groups_of(kernel));
    return std::move(sizes_);
  }

  const Node* overflow_in(const Expr& expr) { return evaluate(expr).overflow; }

 private:
  /// A size, for messages: "a dimension" of "buffer" `x`.
  struct Role {
    std::string_view part;
    std::string_view kind;
    std::string_view name;
    Span where;

    std::string text() const { return fmt::format("{} of {} `{}`", part, kind, name); }
  };

  void define(const Symbol& symbol, Value value) {
    uniforms_.emplace(&symbol, value);
    sizes_.uniforms.emplace(&symbol, value.scalar);
  }

  Value evaluate(const Expr& root) {
    const auto known = [&](const Expr& expr) { return values_.contains(expr.get()); };
    for (const Expr& expr : post_order(root, known)) values_.emplace(expr.get(), evaluate_node(*expr));
    return values_.at(root.get());
  }

  Value evaluate_node(const Node& node) const {
    if (node.op == Op::constant) return {Scalar::from_bits(node.type, node.bits)};
    if (node.op == Op::ref) return uniforms_.at(node.symbol.get());
    const auto operand = [&](std::size_t i) { return values_.at(node.args[i].get()); };
    if (is_lazy(node.op)) {
      const Value first = operand(0);
      const Value chosen = operand(chosen_operand(node.op, first.scalar.bits() != 0));
      return {chosen.scalar, first.overflow != nullptr ? first.overflow : chosen.overflow};
    }
    Value result;
    std::vector<Scalar> operands;
    for (std::size_t i = 0; i < node.args.size(); ++i) {
      operands.push_back(operand(i).scalar);
      if (result.overflow == nullptr) result.overflow = operand(i).overflow;
    }
    result.scalar = compute(node.op, node.type, operands);
    if (result.overflow == nullptr && overflows(node.op, operands, result.scalar)) result.overflow = &node;
    return result;
  }

  /// "where n = 3, m = 4", for the first few names in `exprs`.
  std::string bindings_in(std::span<const Expr> exprs) const {
    std::unordered_map<const Symbol*, Expr> lets;
    for (const Decl& decl : module_.decls) {
      if (decl.kind == DeclKind::let) lets.emplace(decl.symbol.get(), decl.value);
    }
    std::string text;
    for (const Expr& name : relevant_names(exprs, lets)) {
      text += fmt::format("{} {} = {}", text.empty() ? "where" : ",", name->symbol->name,
                          uniforms_.at(name->symbol.get()).scalar.to_string());
    }
    return text;
  }

  [[noreturn]] void fail(ErrorCode code, std::string message, std::string fix, Span where,
                         std::span<const Expr> about, std::vector<Note> notes = {}) const {
    throw Error(Diagnostic{code, std::move(message), std::move(fix), module_.locate(where), std::move(notes),
                           bindings_in(about)});
  }

  void check_require(const Decl& decl) {
    if (evaluate(decl.value).scalar.bits() != 0) return;
    fail(decl.failure, decl.text.empty() ? "a `require` does not hold" : decl.text,
         "give arguments that meet this requirement.", decl.where, {&decl.value, 1});
  }

  std::int64_t signed_size(const Expr& expr, const Role& role) {
    const auto [scalar, overflow] = evaluate(expr);
    if (overflow != nullptr) {
      const std::string note = fmt::format("the result of this `{}` does not fit {}", info(overflow->op).name,
                                           name_of(overflow->type));
      fail(ErrorCode::invalid_size, role.text() + " overflows",
           "sizes do not wrap: give params that keep it in range, or compute it in a wider or signed type.",
           role.where, overflow->args, {{note, module_.locate(overflow->where)}});
    }
    if (exact(scalar) > std::numeric_limits<std::int64_t>::max()) too_large(expr, role, scalar.bits());
    return scalar.to_int();
  }

  std::int64_t size(const Expr& expr, const Role& role) {
    const std::int64_t value = signed_size(expr, role);
    if (value < 0) {
      fail(ErrorCode::invalid_size, fmt::format("{} is {}", role.text(), value),
           "give params for which it is not negative.", role.where, {&expr, 1});
    }
    if (Wide{value} > limits::elements) too_large(expr, role, static_cast<std::uint64_t>(value));
    return value;
  }

  [[noreturn]] void too_large(const Expr& expr, const Role& role, std::uint64_t value) const {
    fail(ErrorCode::limit_exceeded,
         fmt::format("{} is {}, past the limit of {}", role.text(), value, limits::elements),
         "use smaller sizes, or split the work.", role.where, {&expr, 1});
  }

  Geometry dense_geometry(const Decl& decl, std::string_view kind) {
    Geometry geometry;
    const Role role{"a dimension", kind, decl.symbol->name, decl.where};
    for (const Expr& dim : decl.symbol->dims) geometry.dims.push_back(size(dim, role));
    geometry.strides = dense_strides(geometry.dims);
    geometry.elements = count_elements(geometry.dims).value_or(std::numeric_limits<std::uint64_t>::max());
    // Strides of 0 let a view have more elements than any buffer.
    if (geometry.elements > limits::elements && decl.symbol->strides.empty()) {
      fail(ErrorCode::limit_exceeded,
           fmt::format("{} `{}` is {}, past the limit of {} elements", kind, decl.symbol->name,
                       format_type(decl.symbol->type, geometry.dims), limits::elements),
           "use smaller sizes, or split it.", decl.where, decl.symbol->dims);
    }
    return geometry;
  }

  Geometry buffer_geometry(const Decl& decl) { return dense_geometry(decl, "buffer"); }

  Geometry view_geometry(const Decl& decl) {
    const Symbol& view = *decl.symbol;
    Geometry geometry = dense_geometry(decl, "view");
    for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
      geometry.strides[axis] = signed_size(view.strides[axis], {"a stride", "view", view.name, decl.where});
    }
    if (view.offset) geometry.offset = size(view.offset, {"the offset", "view", view.name, decl.where});
    if (geometry.elements > 0) check_inside(decl, geometry);
    return geometry;
  }

  void check_inside(const Decl& decl, const Geometry& geometry) const {
    const Symbol& view = *decl.symbol;
    Wide first = geometry.offset;
    Wide last = geometry.offset;
    for (std::size_t axis = 0; axis < geometry.dims.size(); ++axis) {
      const Wide reach = Wide{geometry.dims[axis] - 1} * geometry.strides[axis];
      (reach < 0 ? first : last) += reach;
    }
    const std::uint64_t room =
        sizes_.arrays.at(view.base.get()).elements * size_of(view.base->type) / size_of(view.type);
    const bool inside = first >= 0 && last < room;
    if (inside && last < limits::elements) return;
    const std::string reach = fmt::format("view `{}` ({}, strides {}, offset {}) reaches elements {} to {}",
                                          view.name, format_type(view.type, geometry.dims),
                                          format_shape(geometry.strides), geometry.offset, first, last);
    if (inside) {
      fail(ErrorCode::limit_exceeded,
           fmt::format("{}, past the limit of {} elements", reach, limits::elements),
           "view the buffer through a wider type, or split it.", decl.where, view.dims);
    }
    fail(ErrorCode::invalid_size, fmt::format("{}, but buffer `{}` holds {}", reach, view.base->name, room),
         "choose dimensions, strides and an offset that keep the view inside its buffer.", decl.where,
         view.dims);
  }

  std::array<std::uint32_t, 3> groups_of(const Kernel& kernel) {
    std::array<std::uint32_t, 3> groups = {};
    const Role role{"a group count", "kernel", kernel.name, kernel.where};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      groups[axis] = static_cast<std::uint32_t>(size(kernel.groups[axis], role));
      const std::uint64_t invocations = std::uint64_t{groups[axis]} * kernel.workgroup[axis];
      if (invocations <= limits::elements) continue;
      fail(ErrorCode::limit_exceeded,
           fmt::format("kernel `{}` has {} invocations along {}, past the limit of {}", kernel.name,
                       invocations, "xyz"[axis], limits::elements),
           "use fewer workgroups, and give each invocation more work.", kernel.where,
           {&kernel.groups[axis], 1});
    }
    return groups;
  }

  const Module& module_;
  std::unordered_map<const Symbol*, Value> uniforms_;
  std::unordered_map<const Node*, Value> values_;
  Sizes sizes_;
};

}  // namespace

Sizes compute_sizes(const Module& module, const std::unordered_map<const Symbol*, Scalar>& params) {
  return SizeChecker(module).run(params);
}

const Node* first_overflow(const Module& module, const Expr& expr) {
  return SizeChecker(module).overflow_in(expr);
}

const Symbol* lone_name(const Expr& expr) {
  const Node* node = expr.get();
  while (node != nullptr && node->op == Op::cast && node->args[0]->type == node->type) {
    node = node->args[0].get();
  }
  return node != nullptr && node->op == Op::ref ? node->symbol.get() : nullptr;
}

}  // namespace kiln::ir
