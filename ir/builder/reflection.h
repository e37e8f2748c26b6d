#pragma once

// All that ops/ may know of the builder beyond its public interface.

#include <span>
#include <unordered_map>

#include <kiln/builder.h>

#include "ir/core/module.h"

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
using Handles = std::unordered_map<const ir::Node*, Expr>;
/// A pure expression, made again in a builder. `known` has each name under it, and perhaps more.
Expr rebuild(const ir::Expr& root, const Handles& known);

const ir::SymbolRef& symbol_of(const Array& array);
/// None, if it is dense.
Dims strides_of(const Array& array);
/// A view of a dense buffer or view. One of another type needs a `read` buffer that is seen from its start.
Array viewed(const Array& dense, DType type, const Dims& shape, Layout layout, const Site& site);

std::size_t count_kernels(const Builder& builder);
/// Lets the builder's program point into the sources of `module`. Returns what to add to a Span's `file`.
std::uint32_t add_sources(Builder& builder, const ir::Module& module);
/// Adds a kernel whose body is written already, in terms of the builder's own declarations. Each symbol that
/// it declares must be new, and come from ir::make_symbol.
void add_kernel(Builder& builder, ir::Kernel kernel, const Dims& groups);
/// From now on, the builder's kernels, requirements and assertions are located there. Returns the place.
ir::Span blame(Builder& builder, Where where);

}  // namespace kiln::detail
