#include "reference/traffic.h"

#include <algorithm>
#include <unordered_set>

#include "ir/runtime/staging.h"
#include "ir/support/float_mode.h"

namespace kiln::reference {

namespace {

/// By kernel: whether it writes integers that a later one reads, or feeds such a kernel.
std::vector<bool> must_run_whole(const ir::Module& module) {
  std::vector<bool> whole(module.kernels.size());
  std::unordered_set<const ir::Symbol*> wanted;
  for (std::size_t i = whole.size(); i-- > 0;) {
    std::vector<const ir::Symbol*> read;
    ir::walk(module.kernels[i].body, [&](const ir::Stmt& stmt) {
      ir::walk_own_accesses(stmt, [&](const ir::Symbol& array, ir::AccessKind kind, ir::Span) {
        if (array.root().kind != ir::SymbolKind::buffer) return;
        if (kind != ir::AccessKind::load && wanted.contains(&array.root())) whole[i] = true;
        if (kind != ir::AccessKind::store) read.push_back(&array.root());
      });
    });
    for (const ir::Symbol* buffer : read) {
      if (whole[i] || !is_float(buffer->type)) wanted.insert(buffer);
    }
  }
  return whole;
}

}  // namespace

void count_traffic(const ir::Module& module, const Arguments& arguments, const EvaluateOptions& options,
                   std::uint64_t sample, const OnCounted& on_counted) {
  const ir::DefaultFloatMode mode;
  const ir::Binding binding = ir::bind_inputs(module, arguments);
  Buffers buffers = make_buffers(module, binding);
  if (sample != 0) {
    for (auto& [symbol, buffer] : buffers) buffer.written = buffer.tensor.size();
  }
  const std::vector<bool> whole = must_run_whole(module);
  Progress progress(module, options);
  std::uint64_t time = Clock::tick;
  for (std::size_t kernel = 0; kernel < module.kernels.size(); ++kernel) {
    if (std::ranges::count(binding.sizes.groups[kernel], 0U) != 0) continue;
    const Code code = compile(module, kernel, binding.sizes, Extras::count);
    const bool is_sampled = sample != 0 && sample < group_count(code) && !whole[kernel];
    const std::uint64_t groups = is_sampled ? sample : group_count(code);
    std::vector<Count> counts(code.sites.size());
    Launch launch{.code = code,
                  .buffers = buffers,
                  .options = options,
                  .start_time = time,
                  .counts = &counts,
                  .sample = is_sampled ? sample : 0};
    progress.start_kernel(kernel, groups);
    try {
      time = dispatch(launch, options.threads, progress);
    } catch (const Fault& fault) {
      if (sample == 0)
        evaluate(ir::to_program(module), arguments, options);  // It names both sides of a race.
      throw Error(fault.diagnostic);
    }
    on_counted(code, counts, groups);
  }
}

}  // namespace kiln::reference
