// An op applied to plain buffers.

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <kiln/registry.h>

#include "ir/core/module.h"
#include "ir/runtime/layout.h"
#include "ir/support/float_mode.h"
#include "ops/core/naming.h"
#include "ops/core/shapes.h"

namespace kiln {

namespace {

using Specs = std::map<std::string, TensorSpec>;

/// What an op does with its inputs, which must be known before the first buffer is declared.
struct Usage {
  std::set<std::string> read;
  std::map<std::string, std::string> replaced_by;  ///< From an input to the output that takes its memory.

  bool needs(const std::string& input) const { return read.contains(input) || replaced_by.contains(input); }
};

TensorSpec spec_of(const OpInputs::mapped_type& input) {
  const Tensor* tensor = std::get_if<Tensor>(&input);
  return tensor != nullptr ? TensorSpec::of(*tensor) : std::get<TensorSpec>(input);
}

std::string format(const TensorSpec& spec) {
  std::string dims;
  for (const TensorSpec::Dim& dim : spec.shape) {
    const auto* name = std::get_if<std::string>(&dim);
    dims +=
        (dims.empty() ? "" : ", ") + (name != nullptr ? *name : std::to_string(std::get<std::int64_t>(dim)));
  }
  return fmt::format("{}[{}]", name_of(spec.dtype), dims);
}

void check_limits(const std::string& name, const TensorSpec& spec) {
  if (spec.shape.size() > ir::limits::rank) {
    throw Error(
        ErrorCode::limit_exceeded,
        fmt::format("`{}` has rank {}, past the limit of {}", name, spec.shape.size(), ir::limits::rank),
        "merge neighbouring dimensions.");
  }
  Shape numbers;
  for (const TensorSpec::Dim& dim : spec.shape) {
    if (const auto* number = std::get_if<std::int64_t>(&dim)) numbers.push_back(*number);
  }
  const auto fits = [](std::int64_t size) {
    return static_cast<std::uint64_t>(size) <= ir::limits::elements;
  };
  const std::optional<std::uint64_t> elements = ir::count_elements(numbers);
  if (std::ranges::all_of(numbers, fits) && elements && *elements <= ir::limits::elements) return;
  throw Error(ErrorCode::limit_exceeded,
              fmt::format("`{}` is {}, but a tensor has from 0 to 2^32 - 1 elements", name, format(spec)),
              "give a smaller tensor, with no negative dimension.");
}

void check_one_device(const OpInputs& inputs) {
  const OpInputs::value_type* first = nullptr;
  for (const OpInputs::value_type& input : inputs) {
    if (!std::holds_alternative<Tensor>(input.second)) continue;
    if (first == nullptr) first = &input;
    const std::string here = std::get<Tensor>(input.second).device();
    const std::string there = std::get<Tensor>(first->second).device();
    if (here == there) continue;
    throw Error(ErrorCode::device_mismatch,
                fmt::format("`{}` is on {}, but `{}` is on {}", first->first, there, input.first, here),
                "put all the inputs on one device, with Device::upload or Tensor::to_host.");
  }
}

/// Turns each number into a name. Inputs of one shape get the same names.
Specs with_sizes_at_launch(const OpDef& op, Specs specs) {
  std::map<std::vector<TensorSpec::Dim>, std::string> stems;
  std::set<TensorSpec::Dim> taken;
  for (const auto& [name, spec] : specs) taken.insert(spec.shape.begin(), spec.shape.end());
  for (const InputInfo& input : op.inputs) {
    if (!specs.contains(input.name)) continue;
    std::vector<TensorSpec::Dim>& shape = specs.at(input.name).shape;
    const std::string& stem = stems.emplace(shape, stems.empty() ? "n" : input.name + "_n").first->second;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (std::holds_alternative<std::string>(shape[axis])) continue;
      std::string name = shape.size() == 1 ? stem : stem + std::to_string(axis);
      while (taken.contains(name)) name += '_';
      shape[axis] = name;
    }
  }
  return specs;
}

std::string renamed(const BuildOptions& options, const std::string& name) {
  const auto found = options.names.find(name);
  return found == options.names.end() ? name : found->second;
}

/// A named dimension becomes a param, and params and buffers share their names.
void check_dimension_names(const Specs& specs, const std::vector<std::string>& tensors,
                           const BuildOptions& options) {
  for (const auto& [input, spec] : specs) {
    for (const std::string& tensor : tensors) {
      const std::string name = renamed(options, tensor);
      if (std::ranges::count(spec.shape, TensorSpec::Dim(name)) == 0) continue;
      throw Error(
          ErrorCode::duplicate_name,
          fmt::format("`{}` is {}, but `{}` names one of the op's tensors", input, format(spec), name),
          "give the dimension another name.");
    }
  }
}

/// An input that an output replaces goes by that output's name.
std::string buffer_name(const BuildOptions& options, const Usage& usage, const std::string& input) {
  const auto found = usage.replaced_by.find(input);
  return renamed(options, found == usage.replaced_by.end() ? input : found->second);
}

/// An op's buffers are declared in no file of the user's, so a report gives them no place.
constexpr std::source_location nowhere;

/// One application of an op to buffers, in a builder of its own.
class Application {
 public:
  Application(const OpDef& op, const Specs& specs, const Attributes& attributes, const BuildOptions& options)
      : op_(op), specs_(specs), attributes_(attributes), options_(options), builder_(op.id) {
    for (const auto& [name, spec] : specs) ops::expect_known("input", name, ops::names_of(op.inputs));
    for (const InputInfo& input : op.inputs) {
      if (specs.contains(input.name)) operands_.types.emplace(input.name, type_of(specs.at(input.name)));
    }
    for (const std::string& input : options.constant) {
      ops::expect_known("input", input, ops::names_of(op.inputs));
      // Strides are given at launch, so nothing that reads through them runs once.
      if (specs.contains(input) && !specs.at(input).strided) operands_.constant.insert(input);
    }
  }

  /// Emits the op only to see what it asks for.
  Usage infer() && {
    Usage usage;
    const auto stand_in = [&](const std::string& name, const TensorType& type) {
      return builder_.scratch(renamed(options_, name), type.dtype, type.shape, {}, nowhere);
    };
    operands_.view = [&](const std::string& input) -> View {
      usage.read.insert(input);
      return stand_in(input, operands_.types.at(input));
    };
    operands_.sink = [&](const OutputRequest& output) -> Sink {
      if (!output.over.empty()) usage.replaced_by.emplace(output.over, output.name);
      return stand_in(output.name, output.type);
    };
    emit(op_, builder_, operands_, attributes_, target(), options_.tuning);
    return usage;
  }

  Program build(const Usage& usage) && {
    std::map<std::string, Array> arrays;
    for (const InputInfo& input : op_.inputs) {
      if (usage.needs(input.name)) arrays.emplace(input.name, declare(input.name, usage));
    }
    operands_.view = [&](const std::string& input) -> View { return arrays.at(input); };
    operands_.sink = [&](const OutputRequest& output) -> Sink {
      if (!output.over.empty()) return arrays.at(output.over);
      return builder_.write(renamed(options_, output.name), output.type.dtype, output.type.shape, {},
                            nowhere);
    };
    emit(op_, builder_, operands_, attributes_, target(), options_.tuning);
    return builder_.finish();
  }

 private:
  Target target() const { return ops::with_invariance(options_.target, options_.invariant); }

  TensorType type_of(const TensorSpec& spec) {
    TensorType type{spec.dtype};
    for (const TensorSpec::Dim& dim : spec.shape) {
      if (const auto* name = std::get_if<std::string>(&dim)) {
        if (!params_.contains(*name)) params_.emplace(*name, builder_.param(*name, u32, Site(nowhere)));
        type.shape.push_back(params_.at(*name));
      } else {
        type.shape.push_back(cast(u32, std::get<std::int64_t>(dim)));
      }
    }
    return type;
  }

  Array declare(const std::string& input, const Usage& usage) {
    const TensorType& type = operands_.types.at(input);
    const std::string name = buffer_name(options_, usage, input);
    const bool is_constant = std::ranges::count(options_.constant, input) > 0;
    if (is_constant && usage.replaced_by.contains(input)) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("`{}` cannot be constant, since the op writes it", input),
                  "name only inputs that the op leaves as they are.");
    }
    const auto buffer = [&](const std::string& label, const Dims& shape) {
      if (is_constant) return builder_.read_constant(label, type.dtype, shape, nowhere);
      return usage.replaced_by.contains(input) ? builder_.read_write(label, type.dtype, shape, nowhere)
                                               : builder_.read(label, type.dtype, shape, nowhere);
    };
    if (!specs_.at(input).strided) return buffer(name, type.shape);
    const Array memory = buffer(name + "_memory", {builder_.param(name + "_length", u32)});
    Layout layout;
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
      layout.strides.push_back(builder_.param(fmt::format("{}_stride{}", name, axis), u32));
    }
    return builder_.view(name, type.dtype, type.shape, memory, layout, nowhere);
  }

  const OpDef& op_;
  const Specs& specs_;
  const Attributes& attributes_;
  const BuildOptions& options_;
  Builder builder_;
  OpOperands operands_;
  std::map<std::string, Expr> params_;
};

/// Holds the shape of an input against the one that the program was built for, and notes what its names are.
void match_shape(const std::string& input, const TensorSpec& given, const TensorSpec& built,
                 std::map<std::string, std::int64_t>& sizes) {
  bool matches = given.shape.size() == built.shape.size();
  for (std::size_t axis = 0; matches && axis < built.shape.size(); ++axis) {
    const auto* number = std::get_if<std::int64_t>(&given.shape[axis]);
    const auto* name = std::get_if<std::string>(&built.shape[axis]);
    if (number == nullptr) continue;
    matches = name != nullptr ? sizes.emplace(*name, *number).first->second == *number
                              : given.shape[axis] == built.shape[axis];
  }
  if (matches && given.dtype == built.dtype) return;
  std::string known;
  for (const auto& [name, size] : sizes) known += fmt::format(", where {} is {}", name, size);
  throw Error(
      given.dtype != built.dtype ? ErrorCode::type_mismatch : ErrorCode::shape_mismatch,
      fmt::format("`{}` is {}, but the program is for {}{}", input, format(given), format(built), known),
      "give tensors that fit the program, or build one for these.");
}

}  // namespace

struct OpProgram::State {
  OpDef op;  ///< Only its id and inputs.
  Program program;
  Specs specs;
  std::map<std::string, std::string> buffers;  ///< By input, for those that are needed.
};

OpProgram::OpProgram(const OpDef& op, const OpInputs& inputs, const Attributes& attributes,
                     const BuildOptions& options) {
  const ir::DefaultFloatMode mode;
  ops::naming_op(op, [&] {
    std::vector<std::string> known = ops::names_of(op.inputs);
    known.insert(known.end(), op.outputs.begin(), op.outputs.end());
    for (const auto& [name, other] : options.names) ops::expect_known("input or output", name, known);
    check_one_device(inputs);
    Specs specs;
    for (const auto& [name, input] : inputs)
      check_limits(name, specs.emplace(name, spec_of(input)).first->second);
    check_dimension_names(specs, known, options);

    // Shape inference sees the sizes as they are given, so it reports their mistakes now, not at launch.
    const Usage usage = Application(op, specs, attributes, options).infer();
    if (op.sizes_at_launch) specs = with_sizes_at_launch(op, std::move(specs));
    // Without the type's name, GCC 12 destroys a nested aggregate twice if a later initialiser throws.
    State state{OpDef{.id = op.id, .inputs = op.inputs},
                Application(op, specs, attributes, options).build(usage),
                specs,
                {}};
    for (const auto& [name, spec] : specs) {
      if (usage.needs(name)) state.buffers.emplace(name, buffer_name(options, usage, name));
    }
    state_ = std::make_shared<const State>(std::move(state));
  });
}

const Program& OpProgram::program() const {
  if (!state_) detail::moved_from("program of an op");
  return state_->program;
}

Arguments OpProgram::arguments(const OpInputs& inputs) const {
  if (!state_) detail::moved_from("program of an op");
  Arguments arguments;
  ops::naming_op(state_->op, [&] {
    check_one_device(inputs);
    std::vector<std::string> known;
    for (const auto& [name, spec] : state_->specs) known.push_back(name);
    std::map<std::string, std::int64_t> sizes;
    for (const auto& [name, input] : inputs) {
      ops::expect_known("input", name, known);
      match_shape(name, spec_of(input), state_->specs.at(name), sizes);
    }
    for (const auto& [name, size] : sizes) arguments.push_back({name, Scalar(size)});
    for (const auto& [name, buffer] : state_->buffers) {
      const Tensor* tensor = inputs.contains(name) ? std::get_if<Tensor>(&inputs.at(name)) : nullptr;
      if (tensor == nullptr) {
        throw Error(ErrorCode::missing_argument,
                    fmt::format("the values of `{}` are needed, but not given", name),
                    fmt::format("give a tensor for `{}`.", name));
      }
      arguments.push_back({buffer, *tensor});
    }
  });
  return arguments;
}

}  // namespace kiln
