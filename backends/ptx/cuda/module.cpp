#include "backends/ptx/cuda/module.h"

#include <array>

#include <fmt/core.h>

#include "backends/ptx/launch.h"
#include "ir/launch/buffer_memory.h"

namespace kiln::cuda {

namespace {

constexpr std::string_view loading = "load the program";

}  // namespace

Module::Module(ContextRef context, ir::Plan plan, const ptx::Architecture& architecture,
               const std::string& text)
    : context_(std::move(context)), plan_(std::move(plan)), alignments_(ir::buffer_alignments(plan_)) {
  // A newer card may have less shared memory than the architecture that the code is for.
  ptx::Architecture limits = architecture;
  limits.name = context_->card().description;
  limits.shared_bytes = context_->card().shared_bytes;
  for (std::size_t kernel = 0; kernel < plan_.kernels.size(); ++kernel) {
    const ptx::Launch launch = ptx::plan_launch(plan_, kernel, limits);
    const auto dynamic = static_cast<std::uint32_t>(launch.has_dynamic_shared() ? launch.shared_bytes : 0);
    entries_.push_back({nullptr, launch.threads, dynamic});
  }

  const Context::Current current(*context_);
  load(text);
  try {
    find_entries();
  } catch (...) {
    context_->api().cuModuleUnload(handle_);
    throw;
  }
}

Module::~Module() {
  context_->release([this] { context_->api().cuModuleUnload(handle_); });
}

void Module::load(const std::string& text) {
  std::array<char, 4096> log = {};
  std::array options = {jit_error_log, jit_error_log_bytes};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a number is given in a pointer's place
  std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size() - 1)};
  const Api& api = context_->api();
  const Result result =
      api.cuModuleLoadDataEx(&handle_, text.c_str(), options.size(), options.data(), values.data());
  api.check(result, loading, log.data());
}

void Module::find_entries() {
  const Api& api = context_->api();
  for (std::size_t kernel = 0; kernel < entries_.size(); ++kernel) {
    Entry& entry = entries_[kernel];
    api.check(api.cuModuleGetFunction(&entry.function, handle_, plan_.kernels[kernel].entry.c_str()),
              loading);
    if (entry.dynamic_shared_bytes == 0) continue;
    api.check(api.cuFuncSetAttribute(entry.function, function_max_dynamic_shared_bytes,
                                     static_cast<int>(entry.dynamic_shared_bytes)),
              loading);
  }
}

}  // namespace kiln::cuda
