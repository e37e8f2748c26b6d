#include <kiln/device.h>

#include <algorithm>

#include <fmt/core.h>

#include "ir/runtime/executable.h"
#include "ir/runtime/fault_log.h"
#include "ir/runtime/layout.h"
#include "ir/runtime/staging.h"
#include "ir/support/access.h"
#include "ir/support/float_mode.h"

namespace kiln {

detail::ExecutableState::ExecutableState(std::shared_ptr<Driver> owner, Program source,
                                         const CompileOptions& options)
    : driver(std::move(owner)),
      program(std::move(source)),
      fixed(options.fixed),
      code(driver->compile(module(), options)),
      schedule(module(), code->plan()) {}

void detail::ExecutableState::check_fixed(const Arguments& arguments) const {
  for (const auto& [name, given] : arguments) {
    const Scalar* value = std::get_if<Scalar>(&given);
    const auto found = fixed.find(name);
    if (value == nullptr || found == fixed.end() || ir::fit_param(module(), name, *value) == found->second)
      continue;
    throw Error(ErrorCode::invalid_argument,
                fmt::format("param `{}` is given as {}, but was compiled in as {}", name, value->to_string(),
                            found->second.to_string()),
                "compile again, with this value or without fixing the param.");
  }
}

Arguments detail::ExecutableState::with_fixed(Arguments arguments) const {
  check_fixed(arguments);
  for (const auto& [name, value] : fixed) {
    if (std::ranges::count(arguments, name, &Argument::name) == 0) arguments.push_back({name, value});
  }
  return arguments;
}

namespace {

using detail::Access;

std::unique_ptr<detail::Job> prepare(const detail::ExecutableState& executable, const ir::Binding& binding) {
  const ir::Schedule schedule = executable.schedule.evaluate(binding.sizes);
  std::shared_ptr<detail::Memory> scratch;
  std::vector<detail::Region> regions;
  for (std::size_t i = 0; i < binding.tensors.size(); ++i) {
    if (binding.tensors[i]) {
      regions.push_back(ir::region_of(*binding.tensors[i]));
      continue;
    }
    if (!scratch) scratch = executable.driver->allocate(schedule.scratch_bytes);
    regions.push_back({scratch, schedule.scratch_offsets[i], schedule.buffer_bytes[i]});
  }
  return executable.code->prepare(schedule, regions);
}

ir::Binding run_on_copies(const detail::ExecutableState& executable, const Arguments& arguments) {
  ir::Binding binding =
      ir::bind_copies(executable.schedule.sizing, executable.with_fixed(arguments), executable.driver.get());
  // The job stays out of the device's log, so that runs on several threads each get their own faults.
  const std::unique_ptr<detail::Job> job = prepare(executable, binding);
  job->start();
  detail::finish(*job, executable.code->plan());
  return binding;
}

}  // namespace

TensorMap Executable::run(const Arguments& arguments) const {
  return ir::results_on_host(state_->module(), run_on_copies(*state_, arguments));
}

TensorMap detail::run_on_device(const Executable& executable, const Arguments& arguments) {
  const ExecutableState& state = *Access::state(executable);
  return ir::results_in_place(state.module(), run_on_copies(state, arguments));
}

std::size_t Executable::scratch_bytes(const Arguments& arguments) const {
  const ir::Sizing& sizing = state_->schedule.sizing;
  ir::Binder binder(sizing);
  binder.infer(state_->with_fixed(arguments));
  return binder.values()[sizing.formulas.position_of(state_->schedule.scratch_bytes)].bits();
}

std::string Device::name() const { return driver_->name(); }

std::string Device::description() const { return driver_->description(); }

Target Device::target() const { return driver_->target(); }

Numerics Device::numerics() const { return driver_->numerics(); }

std::uint64_t Device::max_buffer_bytes() const { return driver_->max_buffer_bytes(); }

Tensor Device::zeros(DType type, Shape shape) const {
  std::shared_ptr<detail::Memory> memory = driver_->allocate(ir::dense_bytes(type, shape));
  return ir::tensor_on(std::move(memory), 0, type, std::move(shape));
}

Tensor Device::upload(const Tensor& tensor) const {
  Tensor copy = zeros(tensor.dtype(), tensor.shape());
  copy.copy_from(tensor);
  return copy;
}

Tensor Device::borrow(const ExternalMemory& memory, DType type, Shape shape, Shape strides,
                      std::int64_t offset) const {
  return detail::make_tensor(driver_->borrow(memory), type, std::move(shape), std::move(strides), offset);
}

Executable Device::compile(const Program& program, const CompileOptions& options) const {
  const ir::DefaultFloatMode mode;
  const ir::Module& module = ir::module_of(program);
  CompileOptions fitted = options;
  for (auto& [name, value] : fitted.fixed) value = ir::fit_param(module, name, value);
  return Access::make<Executable>(std::make_shared<const detail::ExecutableState>(driver_, program, fitted));
}

detail::Driver& detail::driver_of(const Device& device) { return *Access::driver(device); }

Device detail::make_device(std::shared_ptr<Driver> driver) { return Access::make<Device>(std::move(driver)); }

}  // namespace kiln
