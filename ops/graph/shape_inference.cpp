#include "ops/graph/shape_inference.h"

#include <fmt/core.h>

#include "ir/builder/reflection.h"
#include "ir/runtime/layout.h"
#include "ops/core/naming.h"
#include "ops/core/operands.h"

namespace kiln::detail::graph {

namespace {

using Types = std::map<std::string, Type>;

void find_formulas(ExprPool& pool, const OpDef& op, const Types& inputs, const Attributes& attributes,
                   Builder& builder, InferredShapes& inferred) {
  std::map<std::string, Array> arrays;
  std::map<const ir::Symbol*, std::size_t> holes;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const auto input = inputs.find(op.inputs[i].name);
    if (input == inputs.end()) continue;
    const Array array = builder.scratch("element", input->second.dtype, {});
    arrays.emplace(input->first, array);
    holes.emplace(symbol_of(array).get(), i);
  }
  builder.kernel("formulas", {{1}, {1}}, [&](Kernel&) {
    std::map<std::string, Expr> elements;
    for (const auto& [name, array] : arrays) elements.emplace(name, array());
    for (const auto& [name, type] : inferred.outputs) {
      const Expr element = cast(type.dtype, op.element(name, elements, attributes));
      inferred.formulas.emplace(name, pool.formula_of(element, holes));
    }
  });
}

InferredShapes infer(ExprPool& pool, const OpDef& op, const Types& inputs, const Attributes& attributes,
                     const Target& target, Where where) {
  InferredShapes inferred;
  Builder builder("shape_inference");
  BuiltSizes sizes(pool, builder);
  OpOperands operands;
  for (const auto& [name, type] : inputs) operands.types.emplace(name, sizes.type(type, where));
  const auto stand_in = [&](const TensorType& type) {
    return builder.scratch("stand_in", type.dtype, type.shape);
  };
  operands.view = [&](const std::string& input) -> View {
    inferred.needed.insert(input);
    return stand_in(operands.types.at(input));
  };
  operands.sink = [&](const OutputRequest& output) -> Sink {
    const Array array = stand_in(output.type);
    inferred.outputs.emplace(output.name, Type{output.type.dtype, pool.sizes_of(output.type.shape)});
    if (!output.over.empty()) {
      inferred.over.emplace(output.name, output.over);
      inferred.needed.insert(output.over);
    }
    return array;
  };
  emit(op, builder, operands, attributes, target);
  if (op.element) {
    ops::naming_op(
        op, [&] { find_formulas(pool, op, inputs, ops::resolved(op, attributes), builder, inferred); });
  }
  return inferred;
}

}  // namespace

std::string key_of(const OpDef& op, const Types& inputs, const Attributes& attributes, const Target& target) {
  std::string key = op.id + " " + target.to_string();
  for (const auto& [name, type] : inputs) {
    key += fmt::format("\n{} {}", name, name_of(type.dtype));
    for (const ExprId size : type.shape) key += fmt::format(" {}", static_cast<std::uint32_t>(size));
  }
  for (const auto& [name, value] : attributes)
    key += fmt::format("\n{}={} {}", name, static_cast<int>(value.kind()), value.to_string());
  return key;
}

const InferredShapes& ShapeInference::of(const OpDef& op, const Types& inputs, const Attributes& attributes,
                                         const Target& target, Where where) {
  const std::string key = key_of(op, inputs, attributes, target);
  if (!known_.contains(key))
    blaming(where, [&] { known_.emplace(key, infer(pool_, op, inputs, attributes, target, where)); });
  return known_.at(key);
}

void blaming(Where where, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    Diagnostic diagnostic = error.diagnostic();
    // The advice on converting a tensor does not fit a value.
    for (int type = 0; type <= static_cast<int>(f64); ++type) {
      if (diagnostic.fix != ir::how_to_convert(static_cast<DType>(type))) continue;
      diagnostic.fix = fmt::format("nothing is converted silently; use `cast(kiln::{}, value)`.",
                                   type == 0 ? "boolean" : name_of(static_cast<DType>(type)));
    }
    const Location here = {where.file_name(), where.line(), where.column()};
    const Location& there = diagnostic.location;
    if (there.line != 0 && (there.file != here.file || there.line != here.line))
      diagnostic.notes.push_back({"found here", there});
    diagnostic.location = here;
    throw Error(std::move(diagnostic));
  }
}

}  // namespace kiln::detail::graph
