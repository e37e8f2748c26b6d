#pragma once

// All that ops/ may know of the builder beyond its public interface.

#include <span>

#include <kiln/builder.h>

#include "ir/core/expr.h"

namespace kiln::detail {

using Where = std::source_location;

Where where_of(const Site& site);
[[noreturn]] void fail(Where where, ErrorCode code, std::string message, std::string fix);

const ir::Expr& node_of(const Expr& expr);
/// A handle on a node under `root`.
Expr part_of(const Expr& root, const ir::Expr& node);
/// What a `let` outside the kernels of the builder of `expr` names; null for a param.
ir::Expr definition_of(const Expr& expr, const ir::Symbol& uniform);
/// An operator, function, `select`, or a cast or bitcast to `type`.
Expr make_operation(ir::Op op, DType type, std::span<const Expr> operands, Where where = {});

const ir::SymbolRef& symbol_of(const Array& array);
/// None, if it is dense.
Dims strides_of(const Array& array);
/// A view of the elements of a dense buffer or view, under another shape.
Array reshaped(const Array& dense, const Dims& shape, const Site& site);

std::size_t count_kernels(const Builder& builder);
/// From now on, the builder's kernels, requirements and assertions are located there. Returns the place.
ir::Span blame(Builder& builder, Where where);

}  // namespace kiln::detail
