#include "ir/runtime/binding.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include "ir/eval/arithmetic.h"
#include "ir/runtime/layout.h"
#include "ir/support/access.h"
#include "ir/support/messages.h"
#include "ir/text/print.h"

namespace kiln::ir {

namespace {

std::vector<std::string> argument_names(const Module& module, bool params_only) {
  std::vector<std::string> names;
  for (const Decl& decl : module.decls) {
    const bool is_array = decl.symbol && decl.symbol->is_array();
    if (decl.kind == DeclKind::param ||
        (!params_only && is_array && decl.symbol->access != BufferAccess::scratch && !decl.is_precomputed)) {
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

}  // namespace

std::int64_t Binder::Buffer::dim(std::size_t axis) const {
  return given_as->is_flattened() ? static_cast<std::int64_t>(tensor->size()) : tensor->shape()[axis];
}

std::string Binder::Buffer::text() const {
  return fmt::format("`{}` is {}", given_as->symbol().name, format_shape(tensor->shape()));
}

Binder::Binder(const Sizing& sizing) : sizing_(sizing), module_(sizing.module) {
  const auto count = [&](DeclKind kind) {
    return static_cast<std::size_t>(std::ranges::count(module_.decls, kind, &Decl::kind));
  };
  params_.reserve(count(DeclKind::param));
  buffers_.reserve(count(DeclKind::buffer));
  extents_.reserve(count(DeclKind::buffer));
  arrays_.reserve(count(DeclKind::buffer) + count(DeclKind::view));
  for (const Decl& decl : module_.decls) {
    if (decl.kind == DeclKind::let) names_.emplace(decl.symbol->name, Name{&decl});
    if (decl.kind != DeclKind::param) continue;
    params_.push_back({&decl, &params_by_symbol_[decl.symbol.get()]});
    names_.emplace(decl.symbol->name, Name{&decl, &params_.back()});
  }
  for (const Decl& decl : module_.decls) {
    if (decl.symbol && decl.symbol->is_array()) declare_array(decl);
  }
}

void Binder::declare_array(const Decl& decl) {
  const Symbol& symbol = *decl.symbol;
  const Sizing::Array& formulas = sizing_.arrays.at(&symbol);
  const auto size = [&](const Expr& written, const Expr& formula) {
    const Symbol* name = lone_name(written);
    return Size{sizing_.formulas.position_of(formula),
                name != nullptr ? names_.at(name->name).param : nullptr};
  };
  arrays_.push_back(
      {&decl, symbol.base ? names_.at(symbol.base->name).array->buffer : &buffers_.emplace_back()});
  Array& array = arrays_.back();
  if (!symbol.base) array.buffer->own = &array;
  for (std::size_t axis = 0; axis < symbol.dims.size(); ++axis)
    array.dims.push_back(size(symbol.dims[axis], formulas.dims[axis]));
  for (const Expr& stride : symbol.strides) array.strides.push_back(size(stride, stride));
  if (symbol.offset) array.offset = size(symbol.offset, formulas.offset);
  array.elements = sizing_.formulas.position_of(formulas.elements);
  names_.emplace(symbol.name, Name{&decl, nullptr, &array});
}

void Binder::match(const Arguments& changes) {
  accept(changes);
  for (const Buffer& buffer : buffers_) {
    const Symbol& symbol = buffer.own->symbol();
    if (buffer.tensor != nullptr || buffer.own->decl->is_precomputed ||
        (symbol.access != BufferAccess::read && symbol.access != BufferAccess::read_write))
      continue;
    fail(*buffer.own->decl, ErrorCode::missing_argument, describe(symbol) + " is not given",
         fmt::format("give a tensor for `{}`.", symbol.name));
  }
  evaluate();
  for (Buffer& buffer : buffers_) {
    if (buffer.tensor == nullptr) continue;
    check_geometry(buffer);
    locate(buffer);
  }
  check_aliasing();
}

void Binder::infer(const Arguments& changes) {
  accept(changes);
  evaluate();
}

void Binder::keep() {
  for (Param& param : params_) param.kept = param.given;
  for (Buffer& buffer : buffers_) {
    if (!buffer.is_changed) continue;
    buffer.kept = *buffer.tensor;
    buffer.kept_as = buffer.given_as;
  }
}

void Binder::region(std::size_t binding, detail::Region& into) const {
  const Buffer& buffer = buffers_[binding];
  into.memory = detail::Access::memory(*buffer.tensor);
  into.offset = buffer.offset;
  into.bytes = buffer.bytes;
}

void Binder::shape(std::size_t binding, Shape& into) const {
  into.clear();
  for (const Size& dim : buffers_[binding].own->dims)
    into.push_back(static_cast<std::int64_t>(values_[dim.position].bits()));
}

void Binder::fail(const Decl& decl, ErrorCode code, std::string message, std::string fix) const {
  throw Error(code, std::move(message), std::move(fix), module_.locate(decl.where));
}

void Binder::accept(const Arguments& changes) {
  for (Param& param : params_) param = {param.decl, param.value, param.kept};
  for (Buffer& buffer : buffers_) {
    buffer.given_as = buffer.kept_as;
    buffer.tensor = buffer.kept ? &*buffer.kept : nullptr;
    buffer.is_changed = false;
  }
  for (const Argument& argument : changes) {
    const auto found = names_.find(argument.name);
    if (found == names_.end()) {
      throw Error(ErrorCode::unknown_name,
                  fmt::format("program `{}` has no param or buffer `{}`", module_.name, argument.name),
                  suggest(argument.name, argument_names(module_, false)));
    }
    const auto [decl, param, array] = found->second;
    if (param != nullptr) {
      accept_param(*param, argument);
    } else if (array != nullptr && array->symbol().access != BufferAccess::scratch &&
               !array->buffer->own->decl->is_precomputed) {
      accept_tensor(*array, argument);
    } else {
      fail(*decl, ErrorCode::invalid_argument,
           fmt::format("`{}` is the program's own {}, and cannot be given", argument.name,
                       array == nullptr ? "`let`" : "scratch memory"),
           "leave it out.");
    }
  }
  for (Param& param : params_) {
    if (!param.given) param.given = param.kept;
  }
}

void Binder::accept_param(Param& param, const Argument& argument) const {
  const Decl& decl = *param.decl;
  const Scalar* value = std::get_if<Scalar>(&argument.value);
  if (value == nullptr) {
    fail(decl, ErrorCode::type_mismatch, fmt::format("param `{}` is given a tensor", argument.name),
         "give it one number.");
  }
  if (std::exchange(param.given, fit_declared(module_, decl, *value))) {
    fail(decl, ErrorCode::duplicate_name, fmt::format("param `{}` is given twice", argument.name),
         "give it once.");
  }
}

void Binder::accept_tensor(const Array& array, const Argument& argument) const {
  const Decl& decl = *array.decl;
  const Symbol& symbol = array.symbol();
  const Tensor* tensor = std::get_if<Tensor>(&argument.value);
  if (tensor == nullptr) {
    fail(decl, ErrorCode::type_mismatch, describe(symbol) + " is given a number", "give it a tensor.");
  }
  if (tensor->dtype() != symbol.type) {
    fail(decl, ErrorCode::type_mismatch,
         fmt::format("{} is given a tensor of {}", describe(symbol), name_of(tensor->dtype())),
         how_to_convert(symbol.type));
  }
  if (!array.is_flattened() && tensor->rank() != array.dims.size()) {
    fail(decl, ErrorCode::shape_mismatch,
         fmt::format("{} is given a tensor of shape {}", describe(symbol), format_shape(tensor->shape())),
         fmt::format("give one of rank {}.", array.dims.size()));
  }
  if (!symbol.base && !tensor->is_contiguous()) {
    fail(decl, ErrorCode::invalid_argument, describe(symbol) + " is given a tensor that is not contiguous",
         "give a dense copy from `Device::upload`, or declare a view and give the tensor under its name.");
  }
  if (std::exchange(array.buffer->is_changed, true)) {
    fail(decl, ErrorCode::duplicate_name, fmt::format("buffer `{}` is given twice", symbol.root().name),
         "give it once, under its own name or that of one of its views.");
  }
  array.buffer->given_as = &array;
  array.buffer->tensor = tensor;
}

void Binder::infer_param(const Size& size, std::int64_t value, const Buffer& from) const {
  Param* param = size.param;
  if (param == nullptr || param->given) return;  // Given beats inferred.
  const Symbol& symbol = *param->decl->symbol;
  const std::optional<Scalar> fitted = fit(value, symbol.type);
  if (!fitted) {
    fail(*from.given_as->decl, ErrorCode::limit_exceeded,
         fmt::format("{}, so `{}` would be {}, past the limit of {}", from.text(), symbol.name, value,
                     name_of(symbol.type)),
         "give a smaller tensor.");
  }
  if (param->inferred_from == nullptr) {
    *param->value = *fitted;
    param->inferred_from = &from;
  } else if (*param->value != *fitted) {
    fail(*from.given_as->decl, ErrorCode::shape_mismatch,
         fmt::format("shapes disagree: {}, so `{}` is {}, but {}, so it is {}", param->inferred_from->text(),
                     symbol.name, param->value->to_string(), from.text(), value),
         fmt::format("give tensors that agree on `{}`.", symbol.name));
  }
}

void Binder::infer_from(const Buffer& buffer) const {
  const Array& array = *buffer.given_as;
  const Symbol& symbol = array.symbol();
  const Tensor& tensor = *buffer.tensor;
  for (std::size_t axis = 0; axis < array.dims.size(); ++axis)
    infer_param(array.dims[axis], buffer.dim(axis), buffer);
  if (!symbol.base) return;
  for (std::size_t axis = 0; axis < array.strides.size(); ++axis) {
    // A stride that moves nowhere is arbitrary, and must not contradict one that matters.
    if (buffer.dim(axis) > 1 && tensor.size() > 0) {
      infer_param(array.strides[axis], tensor.strides()[axis], buffer);
    } else if (Param* stride = array.strides[axis].param) {
      stride->is_arbitrary = true;
    }
  }
  Scalar offset = 0;  // Unless it is a constant or a param.
  if (array.offset) {
    infer_param(*array.offset, 0, buffer);
    const Param* param = array.offset->param;
    offset = param != nullptr ? param->given.value_or(0) : as_constant(symbol.offset).value_or(0);
  }
  if (buffer.own->dims.size() != 1) return;
  // Saturated: Sizing refuses what is out of range.
  const std::size_t bytes = (offset.cast(f64).cast(u32).bits() + extent_of(tensor)) * size_of(symbol.type);
  infer_param(buffer.own->dims[0], static_cast<std::int64_t>(bytes / size_of(symbol.base->type)), buffer);
}

void Binder::evaluate() {
  for (const Buffer& buffer : buffers_) {
    if (buffer.tensor != nullptr) infer_from(buffer);
  }
  for (const Param& param : params_) {
    const Decl& decl = *param.decl;
    if (param.inferred_from != nullptr) continue;
    if (!param.given && !decl.value && !param.is_arbitrary) {
      fail(decl, ErrorCode::missing_argument,
           fmt::format("param `{}` has no default, and is neither given nor a dimension of a given buffer",
                       decl.symbol->name),
           fmt::format("give a value for `{}`.", decl.symbol->name));
    }
    *param.value = param.given  ? *param.given
                   : decl.value ? *as_constant(decl.value)
                                : Scalar::from_bits(decl.symbol->type, 0);
  }
  sizing_.evaluate(params_by_symbol_, values_);
}

void Binder::check_geometry(const Buffer& buffer) const {
  const Array& array = *buffer.given_as;
  const Tensor& tensor = *buffer.tensor;
  const auto geometry = [&] { return sizing_.sizes_of(values_).arrays.at(&array.symbol()); };
  for (std::size_t axis = 0; axis < array.dims.size(); ++axis) {
    if (std::cmp_equal(buffer.dim(axis), values_[array.dims[axis].position].bits())) continue;
    fail(*array.decl, ErrorCode::shape_mismatch,
         fmt::format("{} is {} here, but is given a tensor of shape {}", describe(array.symbol()),
                     format_shape(geometry().dims), format_shape(tensor.shape())),
         "give a tensor of that shape, or params that agree with this one.");
  }
  if (!array.symbol().base || tensor.size() == 0) return;
  bool agrees = !array.strides.empty() || tensor.is_contiguous();
  for (std::size_t axis = 0; axis < array.strides.size(); ++axis)
    agrees &=
        buffer.dim(axis) == 1 || values_[array.strides[axis].position].to_int() == tensor.strides()[axis];
  if (agrees) return;
  fail(*array.decl, ErrorCode::shape_mismatch,
       fmt::format("{} has strides {}, but is given a tensor with strides {}", describe(array.symbol()),
                   format_shape(geometry().strides), format_shape(tensor.strides())),
       "give a tensor with those strides, or make the view's strides params.");
}

/// Finds the whole buffer that a given tensor is, or is a view of.
void Binder::locate(Buffer& buffer) const {
  const Array& array = *buffer.given_as;
  const Symbol& whole = buffer.own->symbol();
  const detail::Memory& memory = *detail::Access::memory(*buffer.tensor);
  const std::size_t first = detail::Access::byte_offset(*buffer.tensor);
  const std::size_t before =
      array.offset ? values_[array.offset->position].bits() * size_of(array.symbol().type) : 0;
  buffer.offset = first - before;
  buffer.bytes = values_[buffer.own->elements].bits() * size_of(whole.type);
  if (before <= first && buffer.offset + buffer.bytes <= memory.size() &&
      (memory.place().second + buffer.offset) % size_of(whole.type) == 0)
    return;
  fail(*array.decl, ErrorCode::shape_mismatch,
       fmt::format("the memory around the tensor for `{}` cannot hold buffer `{}`, which is {}",
                   array.symbol().name, whole.name,
                   format_type(whole.type, sizing_.sizes_of(values_).arrays.at(&whole).dims)),
       fmt::format("give the whole buffer, under the name `{}`.", whole.name));
}

void Binder::check_aliasing() {
  const auto is_written = [](const Buffer& buffer) {
    return buffer.own->symbol().access != BufferAccess::read;
  };
  extents_.clear();
  for (const Buffer& buffer : buffers_) {
    if (buffer.tensor == nullptr) continue;
    if (is_written(buffer) && repeats_elements(*buffer.tensor)) {
      fail(*buffer.given_as->decl, ErrorCode::aliasing,
           fmt::format("`{}` is written, but is given a broadcast tensor, whose elements share memory",
                       buffer.given_as->symbol().name),
           "give a tensor with no stride of 0.");
    }
    const auto [space, start] = detail::Access::memory(*buffer.tensor)->place();
    if (buffer.bytes > 0)
      extents_.push_back({space, start + buffer.offset, start + buffer.offset + buffer.bytes, &buffer});
  }
  std::ranges::sort(extents_, {},
                    [](const Extent& each) { return std::tie(each.space, each.start, each.buffer); });
  // If anything earlier reaches an extent, the one that reaches furthest does; and if that is only read, so
  // are the others that do, or they would have been refused.
  const Extent* furthest = nullptr;
  for (const Extent& extent : extents_) {
    if (furthest != nullptr && furthest->space != extent.space) furthest = nullptr;
    if (furthest != nullptr && extent.start < furthest->end) {
      const Buffer* written = std::min(furthest->buffer, extent.buffer);
      const Buffer* other = std::max(furthest->buffer, extent.buffer);
      if (!is_written(*written)) std::swap(written, other);
      if (is_written(*written)) {
        fail(*written->given_as->decl, ErrorCode::aliasing,
             fmt::format("`{}` is written, and shares memory with `{}`", written->given_as->symbol().name,
                         other->given_as->symbol().name),
             "give each its own memory; to work in place, use one `read_write` buffer.");
      }
    }
    if (furthest == nullptr || extent.end > furthest->end) furthest = &extent;
  }
}

Binding bind_arguments(const Sizing& sizing, const Arguments& arguments) {
  Binder binder(sizing);
  binder.match(arguments);
  Binding binding{sizing.sizes_of(binder.values()), {}, {}};
  for (const SymbolRef& buffer : sizing.module.buffers()) {
    const std::size_t index = binding.tensors.size();
    binding.tensors.emplace_back();
    binding.as_given.emplace_back();
    if (binder.given(index) == nullptr) continue;
    detail::Region region;
    binder.region(index, region);
    binding.tensors[index] =
        tensor_on(region.memory, region.offset, buffer->type, binding.sizes.arrays.at(buffer.get()).dims);
    binding.as_given[index] = *binder.given(index);
  }
  return binding;
}

Scalar fit_param(const Module& module, const std::string& name, Scalar value) {
  const Decl* decl = module.find(name);
  if (decl != nullptr && decl->kind == DeclKind::param) return fit_declared(module, *decl, value);
  throw Error(ErrorCode::unknown_name, fmt::format("program `{}` has no param `{}`", module.name, name),
              suggest(name, argument_names(module, true)));
}

}  // namespace kiln::ir
