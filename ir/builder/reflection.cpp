#include "ir/builder/reflection.h"

#include <algorithm>
#include <ranges>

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

Expr rebuild(const ir::Expr& root, const Handles& known) {
  Handles made;
  const auto handle = [&](const ir::Expr& node) {
    return (known.contains(node.get()) ? known : made).at(node.get());
  };
  for (const ir::Expr& node :
       post_order(root, [&](const ir::Expr& each) { return known.contains(each.get()); })) {
    std::vector<Expr> operands;
    for (const ir::Expr& arg : node->args) operands.push_back(handle(arg));
    made.emplace(node.get(), operands.empty() ? Expr(*as_constant(node))
                                              : make_operation(node->op, node->type, operands));
  }
  return handle(root);
}

const ir::SymbolRef& symbol_of(const Array& array) { return Build::storage(array).symbol; }

Dims strides_of(const Array& array) {
  Dims strides;
  for (const ir::Expr& stride : symbol_of(array)->strides)
    strides.push_back(Build::expr({Build::storage(array).recorder, stride}));
  return strides;
}

Array viewed(const Array& dense, DType type, const Dims& shape, Layout layout, const Site& site) {
  const Storage& storage = Build::storage(dense);
  const ir::SymbolRef& buffer = storage.symbol->base ? storage.symbol->base : storage.symbol;
  if (storage.symbol->offset) {
    const Expr start = Build::expr({storage.recorder, storage.symbol->offset});
    layout.offset = layout.offset.constant() && layout.offset.constant()->bits() == 0
                        ? start
                        : cast(u32, start) + cast(u32, layout.offset);
  }
  return declare_view(buffer->name + "_view", type, shape, Build::handle<Array>({storage.recorder, buffer}),
                      layout, Call(Build::where(site)));
}

std::size_t count_kernels(const Builder& builder) { return Build::recorder(builder).kernels(); }

std::uint32_t add_sources(Builder& builder, const ir::Module& module) {
  return Build::recorder(builder).add_sources(module);
}

void add_kernel(Builder& builder, ir::Kernel kernel, const Dims& groups) {
  Recorder& recorder = Build::recorder(builder);
  std::ranges::transform(groups, kernel.groups.begin(), node_of);
  for (const std::string& region : std::views::reverse(recorder.regions())) {
    const auto code = std::ranges::find_if(
        kernel.body, [](const ir::Stmt& stmt) { return stmt.kind != ir::StmtKind::shared; });
    ir::Stmt whole{.kind = ir::StmtKind::region,
                   .where = kernel.where,
                   .blocks = {{code, kernel.body.end()}},
                   .text = region};
    kernel.body.insert(kernel.body.erase(code, kernel.body.end()), std::move(whole));
  }
  recorder.block(recorder.add(std::move(kernel)), {});
}

ir::Span blame(Builder& builder, Where where) { return Build::recorder(builder).blame(where); }

}  // namespace kiln::detail
