#include "ir/runtime/binding.h"

#include <algorithm>

#include <fmt/core.h>

#include "ir/eval/arithmetic.h"
#include "ir/runtime/layout.h"
#include "ir/support/messages.h"
#include "ir/text/print.h"

namespace kiln::ir {

namespace {

std::vector<std::string> argument_names(const Module& module, bool params_only) {
  std::vector<std::string> names;
  for (const Decl& decl : module.decls) {
    const bool is_array = decl.symbol && decl.symbol->is_array();
    if (decl.kind == DeclKind::param ||
        (!params_only && is_array && decl.symbol->access != BufferAccess::scratch)) {
      names.push_back(decl.symbol->name);
    }
  }
  return names;
}

Scalar fit_declared(const Module& module, const Decl& param, Scalar value) {
  const Symbol& symbol = *param.symbol;
  if (const auto fitted = fit(value, symbol.type)) return *fitted;
  const bool same_kind =
      is_integer(value.type()) ? symbol.type != boolean : is_float(value.type()) && is_float(symbol.type);
  throw Error(same_kind ? ErrorCode::invalid_argument : ErrorCode::type_mismatch,
              fmt::format("param `{}` is {}, which {} does not fit", symbol.name, name_of(symbol.type),
                          value.to_string()),
              symbol.type == boolean
                  ? "give `true` or `false`."
                  : fmt::format("give {} in the range of {}.",
                                is_float(symbol.type) ? "a number" : "an integer", name_of(symbol.type)),
              module.locate(param.where));
}

/// "buffer `x: f32[n, 4]`"
std::string describe(const Symbol& array) {
  std::string dims;
  for (const Expr& dim : array.dims) dims += (dims.empty() ? "" : ", ") + print(dim);
  return fmt::format("{} `{}: {}[{}]`", array.base ? "view" : "buffer", array.name, name_of(array.type),
                     dims);
}

/// A tensor, and the buffer or view that it was given for.
struct Given {
  const Decl* decl;
  Tensor tensor;

  const Symbol& array() const { return *decl->symbol; }
  /// Whether any shape of the right size will do.
  bool is_flattened() const { return !array().base && array().dims.size() == 1; }
  Shape dims() const {
    return is_flattened() ? Shape{static_cast<std::int64_t>(tensor.size())} : tensor.shape();
  }
  std::string text() const { return fmt::format("`{}` is {}", array().name, format_shape(tensor.shape())); }
};

class Binder {
 public:
  explicit Binder(const Sizing& sizing) : sizing_(sizing), module_(sizing.module) {
    for (const Decl& decl : module_.decls) {
      if (decl.symbol) decls_.emplace(decl.symbol->name, &decl);
    }
  }

  Binding run(const Arguments& arguments) {
    for (const Argument& argument : arguments) accept(argument);
    const std::vector<const Given*> given = given_by_binding();
    for (const Given* each : given) {
      if (each != nullptr) infer_from(*each);
    }
    apply_defaults();
    Binding binding{sizing_.evaluate(params_), {}, {}};
    for (const Given* each : given) {
      binding.tensors.push_back(each != nullptr ? std::optional(buffer_of(*each, binding.sizes))
                                                : std::nullopt);
      binding.as_given.push_back(each != nullptr ? std::optional(each->tensor) : std::nullopt);
    }
    check_aliasing(given, binding);
    return binding;
  }

 private:
  [[noreturn]] void fail(const Decl& decl, ErrorCode code, std::string message, std::string fix) const {
    throw Error(code, std::move(message), std::move(fix), module_.locate(decl.where));
  }

  void accept(const Argument& argument) {
    const auto found = decls_.find(argument.name);
    if (found == decls_.end()) {
      throw Error(ErrorCode::unknown_name,
                  fmt::format("program `{}` has no param or buffer `{}`", module_.name, argument.name),
                  suggest(argument.name, argument_names(module_, false)));
    }
    const Decl& decl = *found->second;
    if (decl.kind == DeclKind::let ||
        (decl.symbol->is_array() && decl.symbol->access == BufferAccess::scratch)) {
      fail(decl, ErrorCode::invalid_argument,
           fmt::format("`{}` is the program's own {}, and cannot be given", argument.name,
                       decl.kind == DeclKind::let ? "`let`" : "scratch memory"),
           "leave it out.");
    }
    if (decl.kind == DeclKind::param) {
      accept_param(decl, argument);
    } else {
      accept_tensor(decl, argument);
    }
  }

  void accept_param(const Decl& decl, const Argument& argument) {
    const Scalar* value = std::get_if<Scalar>(&argument.value);
    if (value == nullptr) {
      fail(decl, ErrorCode::type_mismatch, fmt::format("param `{}` is given a tensor", argument.name),
           "give it one number.");
    }
    if (!params_.emplace(decl.symbol.get(), fit_declared(module_, decl, *value)).second) {
      fail(decl, ErrorCode::duplicate_name, fmt::format("param `{}` is given twice", argument.name),
           "give it once.");
    }
  }

  void accept_tensor(const Decl& decl, const Argument& argument) {
    const Symbol& array = *decl.symbol;
    const Tensor* tensor = std::get_if<Tensor>(&argument.value);
    if (tensor == nullptr) {
      fail(decl, ErrorCode::type_mismatch, describe(array) + " is given a number", "give it a tensor.");
    }
    if (tensor->dtype() != array.type) {
      fail(decl, ErrorCode::type_mismatch,
           fmt::format("{} is given a tensor of {}", describe(array), name_of(tensor->dtype())),
           how_to_convert(array.type));
    }
    const Given given{&decl, *tensor};
    if (given.dims().size() != array.dims.size()) {
      fail(decl, ErrorCode::shape_mismatch,
           fmt::format("{} is given a tensor of shape {}", describe(array), format_shape(tensor->shape())),
           fmt::format("give one of rank {}.", array.dims.size()));
    }
    if (!array.base && !tensor->is_contiguous()) {
      fail(decl, ErrorCode::invalid_argument, describe(array) + " is given a tensor that is not contiguous",
           "give a dense copy from `Device::upload`, or declare a view and give the tensor under its name.");
    }
    if (!given_.emplace(&array.root(), given).second) {
      fail(decl, ErrorCode::duplicate_name, fmt::format("buffer `{}` is given twice", array.root().name),
           "give it once, under its own name or that of one of its views.");
    }
  }

  /// Null for a buffer that need not be given, and is not.
  std::vector<const Given*> given_by_binding() const {
    std::vector<const Given*> result;
    for (const Decl& decl : module_.decls) {
      if (decl.kind != DeclKind::buffer) continue;
      const Symbol& buffer = *decl.symbol;
      const auto found = given_.find(&buffer);
      result.push_back(found == given_.end() ? nullptr : &found->second);
      if (result.back() == nullptr &&
          (buffer.access == BufferAccess::read || buffer.access == BufferAccess::read_write)) {
        fail(decl, ErrorCode::missing_argument, describe(buffer) + " is not given",
             fmt::format("give a tensor for `{}`.", buffer.name));
      }
    }
    return result;
  }

  void infer(const Expr& expr, std::int64_t value, const Given& from) {
    const Symbol* param = lone_name(expr);
    if (param == nullptr || decls_.at(param->name)->kind != DeclKind::param) return;
    const auto source = inferred_from_.find(param);
    if (params_.contains(param) && source == inferred_from_.end()) return;  // Given beats inferred.
    const std::optional<Scalar> fitted = fit(value, param->type);
    if (!fitted) {
      fail(*from.decl, ErrorCode::limit_exceeded,
           fmt::format("{}, so `{}` would be {}, past the limit of {}", from.text(), param->name, value,
                       name_of(param->type)),
           "give a smaller tensor.");
    }
    if (source == inferred_from_.end()) {
      params_.emplace(param, *fitted);
      inferred_from_.emplace(param, &from);
    } else if (params_.at(param) != *fitted) {
      fail(*from.decl, ErrorCode::shape_mismatch,
           fmt::format("shapes disagree: {}, so `{}` is {}, but {}, so it is {}", source->second->text(),
                       param->name, params_.at(param).to_string(), from.text(), value),
           fmt::format("give tensors that agree on `{}`.", param->name));
    }
  }

  void infer_from(const Given& given) {
    const Symbol& array = given.array();
    const Shape dims = given.dims();
    for (std::size_t axis = 0; axis < dims.size(); ++axis) infer(array.dims[axis], dims[axis], given);
    if (!array.base) return;
    for (std::size_t axis = 0; axis < array.strides.size(); ++axis) {
      // A stride that moves nowhere is arbitrary, and must not contradict one that matters.
      if (dims[axis] > 1 && given.tensor.size() > 0) {
        infer(array.strides[axis], given.tensor.strides()[axis], given);
      } else {
        arbitrary_.push_back(lone_name(array.strides[axis]));
      }
    }
    infer(array.offset, 0, given);
    if (array.base->dims.size() != 1) return;
    const std::size_t bytes = (known_offset(array) + extent_of(given.tensor)) * size_of(array.type);
    infer(array.base->dims[0], static_cast<std::int64_t>(bytes / size_of(array.base->type)), given);
  }

  /// A view's offset if it is a constant or a param, and otherwise 0.
  std::size_t known_offset(const Symbol& view) const {
    if (!view.offset) return 0;
    const auto param = params_.find(lone_name(view.offset));
    const Scalar offset = param != params_.end() ? param->second : as_constant(view.offset).value_or(0);
    return offset.cast(f64).cast(u32).bits();  // Saturated: Sizing refuses what is out of range.
  }

  void apply_defaults() {
    for (const Decl& decl : module_.decls) {
      const Symbol* param = decl.symbol.get();
      if (decl.kind != DeclKind::param || params_.contains(param)) continue;
      if (decl.value) {
        params_.emplace(param, *as_constant(decl.value));
      } else if (std::ranges::count(arbitrary_, param) > 0) {
        params_.emplace(param, Scalar::from_bits(param->type, 0));
      } else {
        fail(decl, ErrorCode::missing_argument,
             fmt::format("param `{}` has no default, and is neither given nor a dimension of a given buffer",
                         param->name),
             fmt::format("give a value for `{}`.", param->name));
      }
    }
  }

  void check_geometry(const Given& given, const Geometry& geometry) const {
    const Tensor& tensor = given.tensor;
    if (given.dims() != geometry.dims) {
      fail(*given.decl, ErrorCode::shape_mismatch,
           fmt::format("{} is {} here, but is given a tensor of shape {}", describe(given.array()),
                       format_shape(geometry.dims), format_shape(tensor.shape())),
           "give a tensor of that shape, or params that agree with this one.");
    }
    if (!given.array().base || tensor.size() == 0) return;
    for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
      if (geometry.dims[axis] == 1 || geometry.strides[axis] == tensor.strides()[axis]) continue;
      fail(*given.decl, ErrorCode::shape_mismatch,
           fmt::format("{} has strides {}, but is given a tensor with strides {}", describe(given.array()),
                       format_shape(geometry.strides), format_shape(tensor.strides())),
           "give a tensor with those strides, or make the view's strides params.");
    }
  }

  /// The whole buffer that a given tensor is, or is a view of.
  Tensor buffer_of(const Given& given, const Sizes& sizes) const {
    const Geometry& geometry = sizes.arrays.at(&given.array());
    check_geometry(given, geometry);
    const Symbol& buffer = given.array().root();
    const Shape& dims = sizes.arrays.at(&buffer).dims;
    const detail::Region region = region_of(given.tensor);
    const std::size_t before = static_cast<std::size_t>(geometry.offset) * size_of(given.array().type);
    const std::size_t start = region.offset - before;
    if (before > region.offset || start + dense_bytes(buffer.type, dims) > region.memory->size() ||
        (region.memory->address() + start) % size_of(buffer.type) != 0) {
      fail(*given.decl, ErrorCode::shape_mismatch,
           fmt::format("the memory around the tensor for `{}` cannot hold buffer `{}`, which is {}",
                       given.array().name, buffer.name, format_type(buffer.type, dims)),
           fmt::format("give the whole buffer, under the name `{}`.", buffer.name));
    }
    return tensor_on(region.memory, start, buffer.type, dims);
  }

  void check_aliasing(const std::vector<const Given*>& given, const Binding& binding) const {
    for (std::size_t a = 0; a < given.size(); ++a) {
      if (given[a] == nullptr || given[a]->array().access == BufferAccess::read) continue;
      const std::string& name = given[a]->array().name;
      if (repeats_elements(given[a]->tensor)) {
        fail(*given[a]->decl, ErrorCode::aliasing,
             fmt::format("`{}` is written, but is given a broadcast tensor, whose elements share memory",
                         name),
             "give a tensor with no stride of 0.");
      }
      const detail::Region written = region_of(*binding.tensors[a]);
      for (std::size_t b = 0; b < given.size(); ++b) {
        if (b == a || given[b] == nullptr || !overlap(written, region_of(*binding.tensors[b]))) continue;
        fail(*given[a]->decl, ErrorCode::aliasing,
             fmt::format("`{}` is written, and shares memory with `{}`", name, given[b]->array().name),
             "give each its own memory; to work in place, use one `read_write` buffer.");
      }
    }
  }

  const Sizing& sizing_;
  const Module& module_;
  std::unordered_map<std::string_view, const Decl*> decls_;
  std::unordered_map<const Symbol*, Given> given_;  ///< By buffer.
  std::unordered_map<const Symbol*, Scalar> params_;
  std::unordered_map<const Symbol*, const Given*> inferred_from_;
  std::vector<const Symbol*> arbitrary_;  ///< Strides for which any value will do.
};

}  // namespace

Binding bind_arguments(const Sizing& sizing, const Arguments& arguments) {
  return Binder(sizing).run(arguments);
}

Scalar fit_param(const Module& module, const std::string& name, Scalar value) {
  const Decl* decl = module.find(name);
  if (decl != nullptr && decl->kind == DeclKind::param) return fit_declared(module, *decl, value);
  throw Error(ErrorCode::unknown_name, fmt::format("program `{}` has no param `{}`", module.name, name),
              suggest(name, argument_names(module, true)));
}

}  // namespace kiln::ir
