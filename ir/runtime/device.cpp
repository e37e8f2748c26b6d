#include <kiln/device.h>

#include <algorithm>
#include <chrono>

#include <fmt/core.h>

#include "ir/launch/schedule.h"
#include "ir/runtime/driver.h"
#include "ir/runtime/fault_log.h"
#include "ir/runtime/layout.h"
#include "ir/runtime/profile.h"
#include "ir/runtime/staging.h"
#include "ir/support/access.h"
#include "ir/support/float_mode.h"

namespace kiln {

struct detail::ExecutableState {
  ExecutableState(std::shared_ptr<Driver> owner, Program source, const CompileOptions& options)
      : driver(std::move(owner)),
        program(std::move(source)),
        fixed(options.fixed),
        code(driver->compile(module(), options)),
        schedule(module(), code->plan()) {}

  std::shared_ptr<Driver> driver;
  Program program;  ///< As it was given: messages about arguments point into it.
  std::map<std::string, Scalar> fixed;
  std::unique_ptr<Code> code;
  ir::SymbolicSchedule schedule;

  const ir::Module& module() const { return ir::module_of(program); }
};

struct detail::LaunchState {
  LaunchState(std::shared_ptr<const ExecutableState> owner, ir::Sizes bound, std::unique_ptr<Job> prepared,
              TensorMap results)
      : executable(std::move(owner)),
        sizes(std::move(bound)),
        job(std::move(prepared)),
        outputs(std::move(results)),
        entry(executable->driver->fault_log(), *job, executable->code->plan()) {}

  std::shared_ptr<const ExecutableState> executable;
  ir::Sizes sizes;
  std::unique_ptr<Job> job;
  TensorMap outputs;
  FaultLog::Entry entry;
};

namespace {

using detail::Access;

/// The arguments with the fixed params among them.
Arguments with_fixed(const detail::ExecutableState& executable, Arguments arguments) {
  for (const auto& [name, fixed] : executable.fixed) {
    const auto given = std::ranges::find(arguments, name, &Argument::name);
    if (given == arguments.end()) {
      arguments.push_back({name, fixed});
      continue;
    }
    const Scalar* value = std::get_if<Scalar>(&given->value);
    if (value == nullptr || ir::fit_param(executable.module(), name, *value) == fixed) continue;
    throw Error(ErrorCode::invalid_argument,
                fmt::format("param `{}` is given as {}, but was compiled in as {}", name, value->to_string(),
                            fixed.to_string()),
                "compile again, with this value or without fixing the param.");
  }
  return arguments;
}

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
      ir::bind_copies(executable.schedule.sizing, with_fixed(executable, arguments), executable.driver.get());
  // The job stays out of the device's log, so that runs on several threads each get their own faults.
  const std::unique_ptr<detail::Job> job = prepare(executable, binding);
  job->start();
  detail::finish(*job, executable.code->plan());
  return binding;
}

}  // namespace

void Launch::start() const {
  state_->job->start();
  state_->entry.note_started();
}

void Launch::wait() const { state_->entry.log().throw_first(); }

void Launch::cancel() const { state_->job->cancel(); }

double Launch::time_ms() const {
  using Clock = std::chrono::steady_clock;
  wait();
  const Clock::time_point begin = Clock::now();
  const std::optional<double> on_device = state_->job->start_timed();
  detail::finish(*state_->job, state_->executable->code->plan());
  return on_device.value_or(std::chrono::duration<double, std::milli>(Clock::now() - begin).count());
}

Profile Launch::profile(int runs) const {
  if (runs < 1)
    throw Error(ErrorCode::invalid_argument, fmt::format("a profile cannot be made of {} runs", runs),
                "give 1 or more.");
  wait();
  const detail::ExecutableState& executable = *state_->executable;
  const ir::Schedule schedule = executable.schedule.evaluate(state_->sizes);
  std::vector<std::vector<double>> times(schedule.steps.size());
  for (int run = 0; run < runs; ++run) {
    const std::vector<double> ms = state_->job->time_steps();
    detail::finish(*state_->job, executable.code->plan());
    for (std::size_t step = 0; step < times.size(); ++step) times[step].push_back(ms[step]);
  }
  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::ranges::sort(each);
    medians.push_back(each[each.size() / 2]);
  }
  return ir::make_profile(executable.module(), state_->sizes, schedule, medians);
}

const TensorMap& Launch::outputs() const { return state_->outputs; }

TensorMap Executable::run(const Arguments& arguments) const {
  return ir::results_on_host(state_->module(), run_on_copies(*state_, arguments));
}

TensorMap detail::run_on_device(const Executable& executable, const Arguments& arguments) {
  const ExecutableState& state = *Access::state(executable);
  return ir::results_in_place(state.module(), run_on_copies(state, arguments));
}

Launch Executable::bind(const Arguments& arguments) const {
  const ir::Module& module = state_->module();
  ir::Binding binding =
      ir::bind_in_place(state_->schedule.sizing, with_fixed(*state_, arguments), *state_->driver);
  TensorMap outputs = ir::results_in_place(module, binding);
  for (const auto& [name, tensor] : outputs) Access::memory(tensor)->watch(state_->driver->fault_log());
  std::unique_ptr<detail::Job> job = prepare(*state_, binding);
  return Access::make<Launch>(std::make_shared<detail::LaunchState>(state_, std::move(binding.sizes),
                                                                    std::move(job), std::move(outputs)));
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

detail::Job& detail::job_of(const Launch& launch) { return *Access::state(launch)->job; }

void detail::note_started(const Launch& launch) { Access::state(launch)->entry.note_started(); }

Device detail::make_device(std::shared_ptr<Driver> driver) { return Access::make<Device>(std::move(driver)); }

}  // namespace kiln
