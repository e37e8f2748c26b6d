#include <kiln/device.h>

#include <algorithm>

#include <fmt/core.h>

#include "ir/launch/constants.h"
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

std::vector<detail::Region> regions_of(const ir::Binding& binding) {
  std::vector<detail::Region> regions;
  regions.reserve(binding.tensors.size());
  for (const std::optional<Tensor>& tensor : binding.tensors)
    regions.push_back(tensor ? ir::region_of(*tensor) : detail::Region());
  return regions;
}

/// `binding` has copies of some of the arguments.
std::unique_ptr<detail::Job> prepare(const detail::ExecutableState& executable, const Arguments& arguments,
                                     const ir::Binding& binding) {
  const ir::Schedule schedule = executable.schedule.evaluate(binding.sizes);
  std::vector<detail::Region> regions = regions_of(binding);
  if (executable.once) {
    const ir::Binding given = ir::bind_inputs(executable.schedule.sizing, arguments, executable.driver.get());
    const auto precomputed = executable.once->get(regions_of(given), regions, binding.sizes.values);
    for (const auto& [index, region] : precomputed->results) regions[index] = region;
    executable.once->retain(precomputed);
  }
  std::shared_ptr<detail::Memory> scratch;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    if (regions[i].memory) continue;
    if (!scratch) scratch = executable.driver->allocate(schedule.scratch_bytes);
    regions[i] = {scratch, schedule.scratch_offsets[i], schedule.buffer_bytes[i]};
  }
  return executable.code->prepare(schedule, regions);
}

ir::Binding run_on_copies(const detail::ExecutableState& executable, const Arguments& arguments) {
  const Arguments all = executable.with_fixed(arguments);
  ir::Binding binding = ir::bind_copies(executable.schedule.sizing, all, executable.driver.get());
  // The job stays out of the device's log, so that runs on several threads each get their own faults.
  const std::unique_ptr<detail::Job> job = prepare(executable, all, binding);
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
  const Program whole = ir::with_constants(program, options.constant);
  if (whole.constants().empty())
    return Access::make<Executable>(std::make_shared<const detail::ExecutableState>(driver_, whole, fitted));
  ir::ConstantSplit split = ir::split_constants(ir::module_of(whole), fitted.fixed);
  auto state =
      std::make_shared<detail::ExecutableState>(driver_, ir::to_program(std::move(split.each)), fitted);
  if (!split.once.kernels.empty()) {
    state->once = std::make_unique<detail::Precomputation>(*state->driver, std::move(split.once),
                                                           state->schedule.sizing, std::move(fitted));
  }
  return Access::make<Executable>(std::shared_ptr<const detail::ExecutableState>(std::move(state)));
}

detail::Driver& detail::driver_of(const Device& device) { return *Access::driver(device); }

Device detail::make_device(std::shared_ptr<Driver> driver) { return Access::make<Device>(std::move(driver)); }

}  // namespace kiln
