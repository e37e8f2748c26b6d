#include "ir/runtime/staging.h"

#include <fmt/core.h>

#include "ir/runtime/layout.h"

namespace kiln::ir {

namespace {

using detail::Driver;

bool works_on_host(const Driver* device) { return device == nullptr || device->name() == "cpu"; }

bool is_on(const Tensor& tensor, const Driver* device) {
  const detail::Region region = region_of(tensor);
  return region.memory->host() != nullptr ? works_on_host(device) : region.memory->driver() == device;
}

[[noreturn]] void wrong_device(const std::string& name, const Tensor& tensor, const Driver* device) {
  const std::string runner = device == nullptr ? "reference" : device->name() + " device";
  const bool namesake = device != nullptr && device->name() == tensor.device();
  throw Error(ErrorCode::device_mismatch,
              fmt::format("`{}` is on {} {} device, but the program runs on the {}", name,
                          namesake ? "another" : "the", tensor.device(), runner),
              works_on_host(device) ? "copy it to the host with `to_host`."
                                    : "copy it to the program's device with `Device::upload`.");
}

Tensor allocate(Driver* device, DType type, const Shape& shape) {
  return tensor_on(allocate_on(device, dense_bytes(type, shape)), 0, type, shape);
}

Tensor copy_to(Driver* device, const Tensor& tensor) {
  Tensor copy = allocate(device, tensor.dtype(), tensor.shape());
  copy_elements(tensor, copy);
  return copy;
}

/// Checks what only a run on copies asks, and makes dense what is given for a plain buffer.
Arguments densify(const Module& module, Arguments arguments, const Driver* device) {
  std::unordered_map<std::string_view, const Decl*> arrays;
  for (const Decl& decl : module.decls) {
    if (decl.symbol && decl.symbol->is_array()) arrays.emplace(decl.symbol->name, &decl);
  }
  for (auto& [name, value] : arguments) {
    Tensor* tensor = std::get_if<Tensor>(&value);
    const auto found = arrays.find(name);
    if (tensor == nullptr || found == arrays.end()) continue;
    const Decl& decl = *found->second;
    if (!is_on(*tensor, device) && !is_on(*tensor, nullptr)) wrong_device(name, *tensor, device);
    if (decl.symbol->access == BufferAccess::write) {
      throw Error(ErrorCode::invalid_argument, fmt::format("`{}` is a result, and cannot be given", name),
                  "leave it out, or declare it `read_write` if the program is to start from its contents.",
                  module.locate(decl.where));
    }
    if (decl.kind == DeclKind::buffer && !tensor->is_contiguous()) *tensor = copy_to(nullptr, *tensor);
  }
  return arguments;
}

/// What was given for a buffer, as a window on a copy of that buffer.
Tensor as_given(const Binding& binding, std::size_t index, const Tensor& copy) {
  if (!binding.as_given[index]) return copy;
  const Tensor& window = *binding.as_given[index];
  const std::size_t offset = region_of(window).offset - region_of(*binding.tensors[index]).offset;
  const detail::Region region = region_of(copy);
  return tensor_on(region.memory, region.offset + offset, window.dtype(), window.shape(), window.strides());
}

Tensor fetch(const Tensor& tensor) { return is_dense_on_host(tensor) ? tensor : copy_to(nullptr, tensor); }

void allocate_results(const Module& module, Binding& binding, Driver* device) {
  const std::vector<SymbolRef> buffers = module.buffers();
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (binding.tensors[i] || !is_result(*buffers[i])) continue;
    binding.tensors[i] = allocate(device, buffers[i]->type, binding.sizes.arrays.at(buffers[i].get()).dims);
  }
}

}  // namespace

Binding bind_inputs(const Sizing& sizing, const Arguments& arguments, const Driver* device) {
  return bind_arguments(sizing, densify(sizing.module, arguments, device));
}

Binding bind_copies(const Sizing& sizing, const Arguments& arguments, Driver* device) {
  Binding binding = bind_inputs(sizing, arguments, device);
  const std::vector<SymbolRef> buffers = sizing.module.buffers();
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (binding.tensors[i] && (is_result(*buffers[i]) || !is_on(*binding.tensors[i], device))) {
      const Tensor copy = copy_to(device, *binding.tensors[i]);
      binding.as_given[i] = as_given(binding, i, copy);
      binding.tensors[i] = copy;
    }
  }
  allocate_results(sizing.module, binding, device);
  return binding;
}

void expect_on(const Driver& device, const std::string& name, const Tensor& tensor) {
  if (!is_on(tensor, &device)) wrong_device(name, tensor, &device);
}

std::shared_ptr<detail::Memory> allocate_on(Driver* device, std::size_t bytes) {
  return works_on_host(device) ? detail::allocate_host(bytes, nullptr) : device->allocate(bytes);
}

bool is_result(const Symbol& buffer) {
  return buffer.access == BufferAccess::write || buffer.access == BufferAccess::read_write;
}

TensorMap results_in_place(const Module& module, const Binding& binding) {
  TensorMap results;
  const std::vector<SymbolRef> buffers = module.buffers();
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (is_result(*buffers[i]))
      results.set(buffers[i]->name, binding.as_given[i].value_or(*binding.tensors[i]));
  }
  return results;
}

TensorMap results_on_host(const Module& module, const Binding& binding) {
  TensorMap results;
  for (const auto& [name, tensor] : results_in_place(module, binding)) {
    results.set(name, fetch(tensor));
  }
  return results;
}

Tensor result_on_host(const Binding& binding, std::size_t index, const Tensor& copy) {
  return fetch(as_given(binding, index, copy));
}

}  // namespace kiln::ir
