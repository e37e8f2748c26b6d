#include "passes/autodiff/declarations.h"

#include "ir/core/emitter.h"
#include "ir/core/names.h"
#include "ir/core/operators.h"
#include "ir/eval/arithmetic.h"
#include "ir/text/print.h"

namespace kiln::autodiff {

using namespace ir;

SymbolRef Declarations::buffer_like(const Symbol& buffer, const std::string& name, DType type,
                                    BufferAccess access, const Expr& fill) {
  decls.push_back({DeclKind::buffer, buffer.where,
                   make_symbol({SymbolKind::buffer, name, type, buffer.where, buffer.dims, access}), fill});
  return decls.back().symbol;
}

SymbolRef Declarations::over(const SymbolRef& array, const SymbolRef& buffer) {
  if (!array->base) return buffer;
  if (array->base == buffer) return array;
  SymbolRef& known = views_[{array.get(), buffer.get()}];
  if (known) return known;
  Symbol view = *array;
  view.name = fresh_name(buffer->name + "_" + array->name);
  view.type = buffer->type;
  view.access = buffer->access;
  view.base = buffer;
  decls.push_back({DeclKind::view, view.where, known = make_symbol(view)});
  return known;
}

Expr Declarations::uniform(const std::string& stem, const Expr& value) {
  Expr folded = rewrite_expr(value, fold_constants);
  if (is_atom(folded)) return folded;
  Expr& known = uniforms_[print(folded)];
  if (known) return known;
  decls.push_back({DeclKind::let,
                   {},
                   make_symbol({SymbolKind::uniform, fresh_name(as_identifier(stem)), folded->type}),
                   folded});
  return known = ref(decls.back().symbol);
}

Expr Declarations::max_trips() {
  if (max_trips_) return max_trips_;
  for (const Decl& decl : decls) {
    if (decl.kind == DeclKind::param && decl.symbol->name == "max_trips" && decl.symbol->type == u32)
      return max_trips_ = ref(decl.symbol);
  }
  decls.push_back({DeclKind::param,
                   {},
                   make_symbol({SymbolKind::uniform, fresh_name("max_trips"), u32}),
                   constant(1024U)});
  return max_trips_ = ref(decls.back().symbol);
}

Kernel Declarations::copy(const SymbolRef& from, const SymbolRef& to) {
  constexpr std::uint32_t lanes = 128;
  Expr count;
  for (const Expr& dim : from->dims) count = count ? count * cast(u32, dim) : cast(u32, dim);
  count = uniform(from->name + "_size", count ? count : constant(1U));
  const auto flat = [&](const SymbolRef& buffer) {
    if (buffer->dims.size() == 1) return buffer;
    decls.push_back({DeclKind::view, buffer->where,
                     make_symbol({SymbolKind::view,
                                  fresh_name(buffer->name + "_flat"),
                                  buffer->type,
                                  buffer->where,
                                  {count},
                                  buffer->access,
                                  buffer})});
    return decls.back().symbol;
  };
  Emitter out;
  out.set_where(from->where);
  const Expr i = id(Op::global_id);
  Block body = out.block(
      [&] { out.if_(i < count, [&] { out.assign(flat(to), {i}, cast(to->type, load(flat(from), {i}))); }); });
  return {fresh_name(as_identifier("copy_" + from->name)),
          from->where,
          {lanes, 1, 1},
          {call(Op::ceil_div, {count, lanes}), constant(1U), constant(1U)},
          std::move(body)};
}

}  // namespace kiln::autodiff
