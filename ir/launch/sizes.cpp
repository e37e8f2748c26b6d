#include "ir/launch/sizes.h"

#include <fmt/core.h>

#include "ir/core/operators.h"
#include "ir/core/relevant_names.h"
#include "ir/support/shape.h"

namespace kiln::ir {

namespace {

using Values = std::vector<Scalar>;

/// Past any limit, and small enough that a product with a size does not wrap.
constexpr std::uint64_t too_many = limits::elements + 1;

/// What a size is, for messages: "a dimension" of "buffer" `x`.
struct Role {
  std::string_view part, kind, name;
  Span where;

  std::string owner() const { return fmt::format("{} `{}`", kind, name); }
  std::string text() const { return fmt::format("{} of {}", part, owner()); }
};

Role role_in(const Decl& decl, std::string_view part) {
  return {part, decl.kind == DeclKind::view ? "view" : "buffer", decl.symbol->name, decl.where};
}

Scalar value_of(const Sizing& sizing, const Expr& expr, const Values& values) {
  return values[sizing.formulas.position_of(expr)];
}

Geometry geometry_of(const Sizing& sizing, const Symbol& symbol, const Values& values) {
  const auto number = [&](const Expr& expr) { return expr ? value_of(sizing, expr, values).to_int() : 0; };
  const Sizing::Array& array = sizing.arrays.at(&symbol);
  Geometry geometry{{}, {}, number(array.offset), static_cast<std::uint64_t>(number(array.elements))};
  for (const Expr& dim : array.dims) geometry.dims.push_back(number(dim));
  for (const Expr& stride : symbol.strides) geometry.strides.push_back(number(stride));
  if (symbol.strides.empty()) geometry.strides = dense_strides(geometry.dims);
  return geometry;
}

/// With values, its context says "where n = 3, m = 4" for the first few names in `about`.
Diagnostic report(const Sizing& sizing, const Values* values, std::span<const Expr> about,
                  Diagnostic diagnostic) {
  if (values == nullptr) return diagnostic;
  std::unordered_map<const Symbol*, Expr> lets;
  for (const Decl& decl : sizing.module.decls) {
    if (decl.kind == DeclKind::let) lets.emplace(decl.symbol.get(), decl.value);
  }
  for (const Expr& name : relevant_names(about, lets)) {
    diagnostic.context += fmt::format("{} {} = {}", diagnostic.context.empty() ? "where" : ",",
                                      name->symbol->name, value_of(sizing, name, *values).to_string());
  }
  return diagnostic;
}

/// `says` puts the value into words. `about` must last as long as the module.
void check_limit(Sizing& s, const Expr& fails, const Role& role, std::span<const Expr> about, const char* fix,
                 const std::function<std::string(const Values&)>& says) {
  s.check({fails, role.where, [=, &s](const Values* values) {
             const std::string message =
                 values != nullptr ? says(*values)
                                   : fmt::format("{} is past the limit of {}", role.text(), limits::elements);
             return report(s, values, about, {ErrorCode::limit_exceeded, message, fix});
           }});
}

void check_size_limit(Sizing& s, const Expr& fails, const Expr& size, const Role& role) {
  check_limit(s, fails, role, {&size, 1}, "use smaller sizes, or split the work.",
              [role, &s, &size](const Values& values) {
                return fmt::format("{} is {}, past the limit of {}", role.text(),
                                   value_of(s, size, values).bits(), limits::elements);
              });
}

void check_stride(Sizing& s, const Expr& size, const Role& role) {
  s.check({s.formulas.add_overflow(size), role.where, [role, &s, &size](const Values* values) {
             Diagnostic diagnostic = {ErrorCode::invalid_size, role.text() + " overflows",
                                      "sizes do not wrap: give params that keep it in range, or compute it "
                                      "in a wider or signed type."};
             if (values == nullptr) return diagnostic;
             const Expr first = s.formulas.first_overflow(size, *values);
             diagnostic.notes = {{fmt::format("the result of this `{}` does not fit {}", info(first->op).name,
                                              name_of(first->type)),
                                  s.module.locate(first->where)}};
             return report(s, values, first->args, diagnostic);
           }});
  if (size->type == u64) check_size_limit(s, ne(size >> 63, 0), size, role);
}

/// Returns it as a u64, which holds 32 bits once the checks have passed.
Expr check_size(Sizing& s, const Expr& size, const Role& role) {
  if (size->op == Op::constant && size->type == u32) return s.formulas.add(constant(size->bits));
  check_stride(s, size, role);
  if (is_signed(size->type)) {
    s.check({size < 0, role.where, [role, &s, &size](const Values* values) {
               const std::string value =
                   values != nullptr ? value_of(s, size, *values).to_string() : "negative";
               return report(s, values, {&size, 1},
                             {ErrorCode::invalid_size, role.text() + " is " + value,
                              "give params for which it is not negative."});
             }});
  }
  if (size_of(size->type) == 8) check_size_limit(s, size > limits::elements, size, role);
  return s.formulas.add(cast(u64, size));
}

void check_require(Sizing& s, const Decl& decl) {
  s.check({logical_not(decl.value), decl.where, [&](const Values* values) {
             return report(s, values, {&decl.value, 1},
                           {decl.failure, decl.text.empty() ? "a `require` does not hold" : decl.text,
                            fmt::format("give {} that meet this requirement.",
                                        values != nullptr ? "arguments" : "params")});
           }});
}

void check_shape(Sizing& s, const Decl& decl) {
  const Symbol& symbol = *decl.symbol;
  Sizing::Array& array = s.arrays[&symbol];
  for (const Expr& dim : symbol.dims) {
    array.dims.push_back(check_size(s, dim, role_in(decl, "a dimension")));
    array.elements =
        array.elements ? s.formulas.add(min(array.elements * array.dims.back(), too_many)) : array.dims[0];
  }
  if (!array.elements) array.elements = s.formulas.add(constant(u64, 1));
  // Strides of 0 let a view have more elements than any buffer.
  if (symbol.dims.size() < 2 || !symbol.strides.empty()) return;
  const Role role = role_in(decl, "the number of elements");
  check_limit(s, array.elements > limits::elements, role, symbol.dims, "use smaller sizes, or split it.",
              [role, &s, &symbol](const Values& values) {
                return fmt::format("{} is {}, past the limit of {} elements", role.owner(),
                                   format_type(symbol.type, geometry_of(s, symbol, values).dims),
                                   limits::elements);
              });
}

void check_view(Sizing& s, const Decl& decl) {
  constexpr std::uint64_t past_any_buffer = too_many << 24;
  const Symbol& view = *decl.symbol;
  Sizing::Array& array = s.arrays.at(&view);
  // How far it reaches on each side of its offset.
  Expr below = constant(u64, 0);
  Expr above = view.strides.empty() ? array.elements - 1 : below;
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
    const Expr& stride = view.strides[axis];
    check_stride(s, stride, role_in(decl, "a stride"));
    const Expr magnitude = select(stride < 0, -cast(u64, stride), cast(u64, stride));
    const Expr reach = min((array.dims[axis] - 1) * min(magnitude, too_many), past_any_buffer);
    below = below + select(stride < 0, reach, 0);
    above = above + select(stride < 0, 0, reach);
  }
  array.offset = view.offset ? check_size(s, view.offset, role_in(decl, "the offset"))
                             : s.formulas.add(constant(u64, 0));
  const Expr first = s.formulas.add(cast(i64, array.offset - below));
  const Expr last = s.formulas.add(array.offset + above);
  const Expr room =
      s.formulas.add(s.arrays.at(view.base.get()).elements * size_of(view.base->type) / size_of(view.type));
  const auto reach = [first, last, &s, &view](const Values& values) {
    const Geometry geometry = geometry_of(s, view, values);
    return fmt::format("view `{}` ({}, strides {}, offset {}) reaches elements {} to {}", view.name,
                       format_type(view.type, geometry.dims), format_shape(geometry.strides), geometry.offset,
                       value_of(s, first, values).to_int(), value_of(s, last, values).bits());
  };
  const Expr has_elements = ne(array.elements, 0);
  s.check({has_elements & ((first < 0) | (last >= room)), decl.where,
           [reach, room, &s, &view](const Values* values) {
             const std::string message =
                 values != nullptr
                     ? fmt::format("{}, but buffer `{}` holds {}", reach(*values), view.base->name,
                                   value_of(s, room, *values).bits())
                     : fmt::format("view `{}` reaches outside buffer `{}`", view.name, view.base->name);
             return report(
                 s, values, view.dims,
                 {ErrorCode::invalid_size, message,
                  "choose dimensions, strides and an offset that keep the view inside its buffer."});
           }});
  if (size_of(view.type) >= size_of(view.base->type)) return;
  check_limit(s, has_elements & (last >= limits::elements), role_in(decl, "the reach"), view.dims,
              "view the buffer through a wider type, or split it.", [reach](const Values& values) {
                return fmt::format("{}, past the limit of {} elements", reach(values), limits::elements);
              });
}

Expr check_groups(Sizing& s, const Kernel& kernel, std::size_t axis) {
  constexpr std::array<std::string_view, 3> parts = {"the number of invocations along x",
                                                     "the number of invocations along y",
                                                     "the number of invocations along z"};
  Expr groups = check_size(s, kernel.groups[axis], {"a group count", "kernel", kernel.name, kernel.where});
  if (kernel.workgroup[axis] == 1) return groups;
  check_limit(s, groups > limits::elements / kernel.workgroup[axis],
              {parts[axis], "kernel", kernel.name, kernel.where}, {&kernel.groups[axis], 1},
              "use fewer workgroups, and give each invocation more work.",
              [groups, axis, &s, &kernel](const Values& values) {
                return fmt::format("kernel `{}` has {} invocations along {}, past the limit of {}",
                                   kernel.name, value_of(s, groups, values).bits() * kernel.workgroup[axis],
                                   "xyz"[axis], limits::elements);
              });
  return groups;
}

}  // namespace

Sizing::Sizing(const Module& source) : module(source) {
  for (const Decl& decl : module.decls) {
    if (decl.kind == DeclKind::let) formulas.define(*decl.symbol, decl.value);
    if (decl.kind == DeclKind::require) check_require(*this, decl);
    if (decl.kind == DeclKind::let || decl.kind == DeclKind::param)
      uniforms.emplace(decl.symbol.get(), formulas.add(ref(decl.symbol)));
  }
  for (const Decl& decl : module.decls) {
    if (decl.symbol && decl.symbol->is_array()) check_shape(*this, decl);
    if (decl.kind == DeclKind::view) check_view(*this, decl);
  }
  for (const Kernel& kernel : module.kernels)
    groups.push_back(
        {check_groups(*this, kernel, 0), check_groups(*this, kernel, 1), check_groups(*this, kernel, 2)});
}

void Sizing::check(Check check) {
  check.fails = formulas.add(check.fails);
  const std::size_t position = formulas.position_of(check.fails);
  is_checked_.resize(formulas.values().size());
  if (as_constant(check.fails) == Scalar(false) || is_checked_[position]) return;
  is_checked_[position] = true;
  checks.push_back(std::move(check));
}

Sizes Sizing::evaluate(const Params& params) const {
  Values values;
  evaluate(params, values);
  return sizes_of(values);
}

void Sizing::evaluate(const Params& params, Values& values) const {
  formulas.evaluate(params, values);
  for (const Check& check : checks) {
    if (value_of(*this, check.fails, values).bits() == 0) continue;
    Diagnostic diagnostic = check.describe(&values);
    diagnostic.location = module.locate(check.where);
    throw Error(std::move(diagnostic));
  }
}

Sizes Sizing::sizes_of(const Values& values) const {
  Sizes sizes;
  sizes.values = values;
  const auto value = [&](const Expr& expr) { return value_of(*this, expr, values); };
  for (const auto& [symbol, expr] : uniforms) sizes.uniforms.emplace(symbol, value(expr));
  for (const auto& [symbol, array] : arrays)
    sizes.arrays.emplace(symbol, geometry_of(*this, *symbol, sizes.values));
  const auto count = [&](const Expr& expr) { return static_cast<std::uint32_t>(value(expr).bits()); };
  for (const auto& [x, y, z] : groups) sizes.groups.push_back({count(x), count(y), count(z)});
  return sizes;
}

const Symbol* lone_name(const Expr& expr) {
  const Node* node = expr.get();
  while (node != nullptr && node->op == Op::cast && node->args[0]->type == node->type) {
    node = node->args[0].get();
  }
  return node != nullptr && node->op == Op::ref ? node->symbol.get() : nullptr;
}

}  // namespace kiln::ir
