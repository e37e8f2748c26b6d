#include "tools/cli/fixing.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/launch/sizes.h"
#include "ir/runtime/binding.h"
#include "ir/runtime/layout.h"
#include "ir/support/messages.h"
#include "ir/text/print.h"

namespace kiln::cli {

namespace {

/// For each dimension, its size if that is a number.
using KnownDims = std::vector<std::optional<std::int64_t>>;

[[noreturn]] void wrong_dim(const ir::Module& module, const ir::Decl& array, std::size_t axis,
                            Scalar expected, std::int64_t given) {
  throw Error(
      ErrorCode::shape_mismatch,
      fmt::format("dimension {} of `{}` is `{}`, which is {} here, but is given as {}", axis,
                  array.symbol->name, ir::print(array.symbol->dims[axis]), expected.to_string(), given),
      "give shapes and params that agree.", module.locate(array.where));
}

KnownDims known_dims(const ir::Module& module, const ir::Decl& decl, const OpInputs::mapped_type& input) {
  const ir::Symbol& array = *decl.symbol;
  const Tensor* tensor = std::get_if<Tensor>(&input);
  const TensorSpec spec = tensor != nullptr ? TensorSpec::of(*tensor) : std::get<TensorSpec>(input);
  if (spec.dtype != array.type) {
    throw Error(
        ErrorCode::type_mismatch,
        fmt::format("`{}` is {}, but is given as {}", array.name, name_of(array.type), name_of(spec.dtype)),
        "give it the declared type; if that is a `type` name, set the name, as in F=f16.",
        module.locate(decl.where));
  }
  KnownDims dims;
  Shape numbers;
  for (const TensorSpec::Dim& dim : spec.shape) {
    const std::int64_t* number = std::get_if<std::int64_t>(&dim);
    dims.push_back(number != nullptr ? std::optional(*number) : std::nullopt);
    if (number != nullptr) numbers.push_back(*number);
  }
  if (dims.size() == array.dims.size()) return dims;
  if (array.dims.size() != 1 || array.base) {
    throw Error(
        ErrorCode::shape_mismatch,
        fmt::format("`{}` has rank {}, but is given rank {}", array.name, array.dims.size(), dims.size()),
        fmt::format("give it {} dimensions.", array.dims.size()), module.locate(decl.where));
  }
  if (numbers.size() < dims.size()) return {std::nullopt};
  return {static_cast<std::int64_t>(ir::dense_bytes(u8, numbers))};
}

/// With every param known, all that a launch would check can be checked now.
void check_sizes(const ir::Module& module, const FixedParams& fixed,
                 const std::map<const ir::Decl*, KnownDims>& arrays) {
  std::unordered_map<const ir::Symbol*, Scalar> params;
  for (const ir::Decl& decl : module.decls) {
    if (decl.kind != ir::DeclKind::param) continue;
    if (!fixed.contains(decl.symbol->name)) return;
    params.emplace(decl.symbol.get(), fixed.at(decl.symbol->name));
  }
  const ir::Sizes sizes = ir::Sizing(module).evaluate(params);
  for (const auto& [decl, dims] : arrays) {
    const Shape& actual = sizes.arrays.at(decl->symbol.get()).dims;
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] && *dims[axis] != actual[axis])
        wrong_dim(module, *decl, axis, actual[axis], *dims[axis]);
    }
  }
}

}  // namespace

FixedParams params_fixed_by(const ir::Module& module, const FixedParams& given, const OpInputs& inputs) {
  FixedParams fixed;
  for (const auto& [name, value] : given) fixed.emplace(name, ir::fit_param(module, name, value));
  std::map<const ir::Decl*, KnownDims> arrays;
  for (const auto& [name, input] : inputs) {
    const ir::Decl* decl = module.find(name);
    arrays.emplace(decl, known_dims(module, *decl, input));
  }
  for (const auto& [decl, dims] : arrays) {
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      if (!dims[axis]) continue;
      const ir::Expr& dim = decl->symbol->dims[axis];
      std::optional<Scalar> size = ir::as_constant(dim);
      const ir::Symbol* name = ir::lone_name(dim);
      if (name != nullptr && module.find(name->name)->kind == ir::DeclKind::param) {
        size = fixed.emplace(name->name, ir::fit_param(module, name->name, *dims[axis])).first->second;
      }
      if (size && size->to_int() != *dims[axis]) wrong_dim(module, *decl, axis, *size, *dims[axis]);
    }
  }
  if (!fixed.empty() || !arrays.empty()) check_sizes(module, fixed, arrays);
  return fixed;
}

FixedParams params_named(const ir::Module& module, const Arguments& arguments,
                         const std::vector<std::string>& names) {
  const ir::Sizes sizes = ir::bind_arguments(module, arguments).sizes;
  FixedParams every;
  std::vector<std::string> choices = {"all"};
  for (const ir::Decl& decl : module.decls) {
    if (decl.kind != ir::DeclKind::param) continue;
    every.emplace(decl.symbol->name, sizes.uniforms.at(decl.symbol.get()));
    choices.push_back(decl.symbol->name);
  }
  FixedParams fixed;
  for (const std::string& name : names) {
    if (every.contains(name)) {
      fixed.emplace(name, every.at(name));
    } else if (name == "all") {
      fixed = every;
    } else {
      throw Error(ErrorCode::unknown_name,
                  fmt::format("program `{}` has no param `{}` to fix", module.name, name),
                  ir::suggest(name, choices));
    }
  }
  return fixed;
}

}  // namespace kiln::cli
