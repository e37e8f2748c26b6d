#include <kiln/evaluate.h>

#include <algorithm>
#include <new>

#include "ir/runtime/binding.h"
#include "ir/runtime/staging.h"
#include "ir/support/float_mode.h"
#include "ir/support/messages.h"
#include "reference/dispatch.h"

namespace kiln {

namespace reference {

namespace {

/// One run of a program from its arguments, which can stop ahead of any kernel.
class Run {
 public:
  Run(const ir::Module& module, const ir::Binding& binding, const EvaluateOptions& options,
      Progress& progress)
      : module_(module),
        binding_(binding),
        options_(options),
        progress_(progress),
        buffers_(make_buffers(module, binding)) {}

  /// The kernel that is to run next, or that faulted.
  std::size_t kernel() const { return kernel_; }
  /// Whether the kernel that faulted had more than one thread.
  bool was_parallel() const { return was_parallel_; }
  Buffers& buffers() { return buffers_; }

  /// Runs the kernels ahead of number `end`, each with up to `threads`.
  void run_until(std::size_t end, int threads) {
    for (; kernel_ < end; ++kernel_) {
      if (std::ranges::count(binding_.sizes.groups[kernel_], 0U) != 0) continue;
      const Code code = compile_next(options_.trap_nan);
      Launch launch{code, buffers_, options_, time_};
      try {
        time_ = dispatch(launch, threads, progress_);
      } catch (const Fault&) {
        was_parallel_ = launch.parallel;
        throw;
      }
    }
  }

  void investigate_next(const Element& suspect) {
    const Code code = compile_next(false);
    Launch launch{code, buffers_, options_, time_};
    investigate(launch, suspect, progress_);
  }

 private:
  Code compile_next(bool trap_nan) {
    Code code = compile(module_, kernel_, binding_.sizes, trap_nan ? Extras::check_finite : Extras::none);
    progress_.start_kernel(kernel_, group_count(code));
    return code;
  }

  const ir::Module& module_;
  const ir::Binding& binding_;
  const EvaluateOptions& options_;
  Progress& progress_;
  Buffers buffers_;
  std::size_t kernel_ = 0;
  bool was_parallel_ = false;
  std::uint64_t time_ = Clock::tick;
};

/// A fault as the first run met it.
struct Sighting {
  Fault fault;
  std::size_t kernel = 0;
  bool parallel = false;
};

/// The kernel's first fault when its workgroups run in order, and the race, if any, that is behind it.
/// Keeping what that needs would slow every run, so the program is run again.
Diagnostic diagnose(const ir::Module& module, const ir::Binding& binding, EvaluateOptions options,
                    const Sighting& sighting, Progress& progress) {
  progress.start_diagnosis();
  options.print = [](std::string_view) {};
  Fault fault = sighting.fault;
  const auto rerun = [&](const std::function<void(Run&)>& finish) {
    Run run(module, binding, options, progress);
    run.run_until(sighting.kernel, options.threads);
    try {
      finish(run);
    } catch (const Fault& found) {
      fault = found;
    }
  };
  if (sighting.parallel) rerun([&](Run& run) { run.run_until(sighting.kernel + 1, 1); });
  if (fault.suspect) rerun([&](Run& run) { run.investigate_next(*fault.suspect); });
  return fault.diagnostic;
}

void check_options(const ir::Module& module, const EvaluateOptions& options) {
  if (options.threads < 0) {
    throw Error(ErrorCode::invalid_argument, "the number of threads is negative",
                "give a positive number, or 0 for every core.");
  }
  std::vector<std::string> scratch;
  for (const ir::SymbolRef& buffer : module.buffers()) {
    if (buffer->access == BufferAccess::scratch) scratch.push_back(buffer->name);
  }
  for (const std::string& name : options.keep) {
    if (std::ranges::find(scratch, name) != scratch.end()) continue;
    throw Error(
        ErrorCode::unknown_name, "program " + module.name + " has no scratch buffer `" + name + "` to keep",
        scratch.empty() ? "keep nothing: this program has no scratch buffers." : ir::suggest(name, scratch));
  }
}

TensorMap results(const ir::Module& module, const ir::Binding& binding, const Buffers& buffers,
                  const std::vector<std::string>& keep) {
  TensorMap tensors;
  const std::vector<ir::SymbolRef> symbols = module.buffers();
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const ir::Symbol& buffer = *symbols[i];
    const bool is_result = buffer.access == BufferAccess::write || buffer.access == BufferAccess::read_write;
    if (is_result || std::ranges::find(keep, buffer.name) != keep.end()) {
      tensors.set(buffer.name, ir::result_on_host(binding, i, buffers.at(&buffer).tensor));
    }
  }
  return tensors;
}

TensorMap run_program(const ir::Module& module, const ir::Binding& binding, const EvaluateOptions& options) {
  Progress progress(module, options);
  Sighting sighting;
  {  // This run's memory is freed before a fault is diagnosed.
    Run run(module, binding, options, progress);
    try {
      run.run_until(module.kernels.size(), options.threads);
      check_outputs(module, run.buffers());
      return results(module, binding, run.buffers(), options.keep);
    } catch (const Fault& fault) {
      sighting = {fault, run.kernel(), run.was_parallel()};
    }
  }
  throw Error(diagnose(module, binding, options, sighting, progress));
}

}  // namespace

}  // namespace reference

TensorMap evaluate(const Program& program, const Arguments& arguments, const EvaluateOptions& options) {
  const ir::DefaultFloatMode mode;
  const ir::Module& module = ir::module_of(program);
  reference::check_options(module, options);
  try {
    return reference::run_program(module, ir::bind_inputs(module, arguments), options);
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::out_of_memory, "the reference ran out of memory",
                "use a smaller input: each element that can be written takes 8 bytes more to check.");
  }
}

}  // namespace kiln
