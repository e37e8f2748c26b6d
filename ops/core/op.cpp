#include <kiln/op.h>

#include <algorithm>

#include <fmt/core.h>

#include "ir/builder/reflection.h"
#include "ir/core/reject.h"
#include "ir/eval/arithmetic.h"
#include "ir/runtime/layout.h"
#include "ir/support/messages.h"
#include "ops/core/naming.h"
#include "ops/core/operands.h"
#include "ops/core/shapes.h"

namespace kiln {

namespace {

/// The given attribute, as the kind that the op declares, or as one of its words.
Attribute converted(const Attributes& given, const AttributeInfo& info) {
  const bool is_choice = !info.choices.empty() && given.kind(info.name) == Attribute::Kind::word;
  switch (is_choice ? Attribute::Kind::word : info.kind) {
    case Attribute::Kind::flag: return given.flag(info.name);
    case Attribute::Kind::integer: return given.integer(info.name);
    case Attribute::Kind::number: return given.number(info.name);
    case Attribute::Kind::integers: return given.integers(info.name);
    case Attribute::Kind::word: break;
  }
  std::string word = given.word(info.name);
  if (info.choices.empty() || std::ranges::count(info.choices, word) > 0) return word;
  throw Error(ErrorCode::invalid_argument,
              fmt::format("{}the attribute `{}` must be {}, but is {}",
                          info.kind == Attribute::Kind::word ? "" : "as a word, ", info.name,
                          ops::one_of(info.choices), ir::in_quotes(word)),
              ir::suggest(word, info.choices));
}

[[noreturn]] void reject_missing(const std::string& input) {
  throw Error(
      ErrorCode::missing_argument, fmt::format("the input `{}` is not given", input),
      fmt::format("give a tensor for `{}`, or only its type, such as f32[4,n], if its values are not needed.",
                  input));
}

/// A named dimension is checked at launch.
void check_output_size(const std::string& output, const Dims& shape) {
  Shape numbers;
  for (const Expr& dim : shape) numbers.push_back(ops::fixed(dim).value_or(0));
  const std::optional<std::uint64_t> elements = ir::count_elements(numbers);
  if (elements && *elements <= ir::limits::elements) return;
  throw Error(
      ErrorCode::limit_exceeded,
      fmt::format("`{}` would be {}, past the limit of 2^32 - 1 elements", output, ops::format(shape)),
      "split the inputs, and run the op on each part.");
}

}  // namespace

Attributes ops::resolved(const OpDef& op, Attributes attributes) {
  for (const auto& [name, value] : attributes)
    ops::expect_known("attribute", name, ops::names_of(op.attributes));
  for (const AttributeInfo& info : op.attributes) {
    if (!attributes.contains(info.name) && info.default_value) attributes.set(info.name, *info.default_value);
    if (attributes.contains(info.name)) attributes.set(info.name, converted(attributes, info));
  }
  return attributes;
}

void emit(const OpDef& op, Builder& builder, const OpOperands& operands, const Attributes& attributes,
          const Target& target, const Tuning& tuning) {
  ops::naming_op(op, [&] {
    if (!op.emit) throw Error(ErrorCode::usage, "the op has no `emit`", "give its OpDef one.");
    for (const auto& [name, type] : operands.types)
      ops::expect_known("input", name, ops::names_of(op.inputs));
    for (const InputInfo& input : op.inputs) {
      if (!input.optional && !operands.types.contains(input.name)) reject_missing(input.name);
    }
    OpCall call(op, builder, operands, ops::resolved(op, attributes), target, tuning);
    builder.region(op.id, [&] { op.emit(call); });
  });
}

const TensorType& OpCall::type(const std::string& input) const {
  ops::expect_known("input", input, ops::names_of(op_.inputs));
  if (!has(input)) reject_missing(input);
  return operands_.types.at(input);
}

View OpCall::input(const std::string& name) const {
  type(name);
  return operands_.view(name);
}

Sink OpCall::output(const std::string& name, const TensorType& type) const {
  ops::expect_known("output", name, op_.outputs);
  check_output_size(name, type.shape);
  return operands_.sink({name, type});
}

Sink OpCall::output_over(const std::string& name, const std::string& input) const {
  ops::expect_known("output", name, op_.outputs);
  return operands_.sink({name, type(input), input});
}

void OpCall::require(const Expr& condition, const std::string& message, ErrorCode code,
                     const std::string& fix, const Site& site) const {
  const std::optional<Scalar> holds = as_constant(ir::fold_constants(detail::node_of(condition)));
  if (!holds || holds->type() != boolean)
    return builder_.require({condition, detail::where_of(site)}, op_.id + ": " + message, code);
  if (holds->bits() == 0) throw Error(code, message, fix);
}

void OpCall::expect_dtype(const std::string& input, const std::vector<DType>& allowed) const {
  const DType dtype = type(input).dtype;
  if (std::ranges::count(allowed, dtype) > 0) return;
  std::vector<std::string> names;
  names.reserve(allowed.size());
  for (const DType each : allowed) names.emplace_back(name_of(each));
  throw Error(ErrorCode::type_mismatch,
              fmt::format("`{}` must be {}, but is {}", input, ops::one_of(names), name_of(dtype)),
              ir::how_to_convert(allowed.empty() || std::ranges::count(allowed, f32) > 0 ? f32 : allowed[0]));
}

void OpCall::expect_float(const std::string& input) const { expect_dtype(input, {f16, bf16, f32, f64}); }

void OpCall::expect_same_dtype(const std::string& input, const std::string& other) const {
  const DType dtype = type(input).dtype;
  const DType wanted = type(other).dtype;
  if (dtype == wanted) return;
  // An f64 among other types is nearly always NumPy's default, and so the one to convert.
  throw Error(ErrorCode::type_mismatch,
              fmt::format("`{}` is {}, but `{}` is {}", input, name_of(dtype), other, name_of(wanted)),
              ir::how_to_convert(wanted == f64 ? dtype : wanted));
}

void OpCall::expect_rank(const std::string& input, std::size_t rank) const {
  const Dims& shape = type(input).shape;
  if (shape.size() == rank) return;
  throw Error(ErrorCode::shape_mismatch,
              fmt::format("`{}` must have rank {}, but is {}, of rank {}", input, rank, ops::format(shape),
                          shape.size()),
              fmt::format("reshape `{}` to rank {}.", input, rank));
}

void OpCall::expect_shape(const std::string& input, const Dims& shape, const std::string& reason) const {
  const Dims& given = type(input).shape;
  const std::string message =
      fmt::format("`{}` is {}, but must be {}: {}", input, ops::format(given), ops::format(shape), reason);
  const std::string fix = fmt::format("give `{}` the shape {}.", input, ops::format(shape));
  if (given.size() != shape.size()) throw Error(ErrorCode::shape_mismatch, message, fix);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!ops::same(given[axis], shape[axis]))
      require(given[axis] == shape[axis], message, ErrorCode::shape_mismatch, fix);
  }
}

std::int64_t OpCall::fixed_dim(const std::string& input, int axis) const {
  const Dims& shape = type(input).shape;
  const int rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank) {
    throw Error(ErrorCode::shape_mismatch,
                fmt::format("`{}` is {}, and has no axis {}", input, ops::format(shape), axis),
                fmt::format("give `{}` more dimensions.", input));
  }
  const Expr& dim = shape[static_cast<std::size_t>(axis < 0 ? axis + rank : axis)];
  if (const auto value = ops::fixed(dim)) return *value;
  throw Error(ErrorCode::invalid_argument,
              fmt::format("`{}` is {}, but its axis {} must be a number", input, ops::format(shape), axis),
              fmt::format("give a number in place of `{}`.", dim.to_string()));
}

}  // namespace kiln
