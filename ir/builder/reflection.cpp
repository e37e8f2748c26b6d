#include "ir/builder/reflection.h"

#include "ir/builder/call.h"

namespace kiln::detail {

Where where_of(const Site& site) { return Build::where(site); }

const ir::Expr& node_of(const Expr& expr) { return Build::state(expr).node; }

Expr part_of(const Expr& root, const ir::Expr& node) {
  return Build::expr({Build::state(root).recorder, node, Build::state(root).scope});
}

ir::Expr definition_of(const Expr& expr, const ir::Symbol& uniform) {
  return Build::state(expr).recorder->value_of(uniform);
}

Expr make_operation(ir::Op op, DType type, std::span<const Expr> operands, Where where) {
  Call call(where);
  if (op == ir::Op::cast || op == ir::Op::bitcast) return call.conversion(op, type, operands[0]);
  return call.operation(op, operands);
}

const ir::SymbolRef& symbol_of(const Array& array) { return Build::storage(array).symbol; }

Dims strides_of(const Array& array) {
  Dims strides;
  for (const ir::Expr& stride : symbol_of(array)->strides)
    strides.push_back(Build::expr({Build::storage(array).recorder, stride}));
  return strides;
}

Array reshaped(const Array& dense, const Dims& shape, const Site& site) {
  const Storage& storage = Build::storage(dense);
  const ir::SymbolRef& buffer = storage.symbol->base ? storage.symbol->base : storage.symbol;
  Layout layout;
  if (storage.symbol->offset) layout.offset = Build::expr({storage.recorder, storage.symbol->offset});
  return declare_view(buffer->name + "_view", dense.type(), shape,
                      Build::handle<Array>({storage.recorder, buffer}), layout, Call(Build::where(site)));
}

std::size_t count_kernels(const Builder& builder) { return Build::recorder(builder).kernels(); }

ir::Span blame(Builder& builder, Where where) { return Build::recorder(builder).blame(where); }

}  // namespace kiln::detail
