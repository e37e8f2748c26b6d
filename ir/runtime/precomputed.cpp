#include "ir/runtime/precomputed.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <unordered_map>

#include "ir/launch/constants.h"
#include "ir/runtime/fault_log.h"
#include "ir/support/file_pages.h"
#include "ir/support/round_up.h"

namespace kiln::detail {

namespace {

std::unique_ptr<Code> compiled(Driver& driver, const ir::Module& module, CompileOptions options) {
  options.fixed = ir::fixed_in(module, std::move(options.fixed));
  return driver.compile(module, options);
}

/// An address proves nothing if what lay there may have been freed.
bool is_same(const Region& old, const Region& now) {
  if (old.bytes != now.bytes) return false;
  if (old.memory == now.memory) return old.offset == now.offset;
  const auto [old_space, old_start] = old.memory->place();
  const auto [space, start] = now.memory->place();
  return old.bytes == 0 ||
         (old.memory->has_owner() && old_space == space && old_start + old.offset == start + now.offset);
}

}  // namespace

Precomputation::Precomputation(Driver& driver, ir::Module once, const ir::Sizing& each,
                               CompileOptions options)
    : driver_(driver),
      module_(std::move(once)),
      code_(compiled(driver, module_, std::move(options))),
      schedule_(module_, code_->plan()) {
  std::unordered_map<std::string_view, std::size_t> bindings;
  for (const ir::SymbolRef& buffer : each.module.buffers()) bindings.emplace(buffer->name, bindings.size());
  for (const ir::SymbolRef& buffer : module_.buffers())
    bindings_.push_back(buffer->access == BufferAccess::scratch ? 0 : bindings.at(buffer->name));
  for (const ir::Decl& decl : module_.decls) {
    if (decl.kind == ir::DeclKind::param)
      params_.emplace_back(decl.symbol.get(), each.formulas.position_of(each.uniforms.at(decl.symbol.get())));
  }
}

bool Precomputation::fits(const Precomputed& results, std::span<const Region> buffers,
                          std::span<const Scalar> values) const {
  for (std::size_t i = 0; i < params_.size(); ++i) {
    if (results.params[i].bits() != values[params_[i].second].bits()) return false;
  }
  return std::ranges::all_of(results.sources, [&](const Precomputed::Buffer& source) {
    return is_same(source.region, buffers[source.binding]);
  });
}

Precomputation::Shared Precomputation::get(std::span<const Region> given, std::span<const Region> resident,
                                           std::span<const Scalar> values, const Shared& outdated) {
  std::vector<Shared> seen;  // Dropping one may call a tensor's owner, so that waits until the mutex is free.
  const std::scoped_lock lock(mutex_);
  std::erase_if(in_use_, [](const auto& each) { return each.expired(); });
  for (const std::weak_ptr<const Precomputed>& each : std::views::reverse(in_use_)) {
    const Shared& results = seen.emplace_back(each.lock());
    if (!results || !fits(*results, given, values)) continue;
    if (results != outdated) return results;
    break;
  }
  in_use_.emplace_back(seen.emplace_back(compute(given, resident, values)));
  return seen.back();
}

void Precomputation::retain(Shared results) {
  const std::scoped_lock lock(mutex_);
  retained_.swap(results);
}

Precomputation::Shared Precomputation::compute(std::span<const Region> given,
                                               std::span<const Region> resident,
                                               std::span<const Scalar> values) const {
  Precomputed made;
  ir::Params params;
  for (const auto& [symbol, position] : params_)
    params.emplace(symbol, made.params.emplace_back(values[position]));
  const ir::Schedule schedule = schedule_.evaluate(schedule_.sizing.evaluate(params));
  const std::vector<Region> regions = place(schedule, resident);
  run(schedule, regions);
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const BufferAccess access = code_->plan().buffers[i]->access;
    if (access == BufferAccess::read) made.sources.push_back({bindings_[i], given[bindings_[i]]});
    if (access != BufferAccess::write) continue;
    made.results.push_back({bindings_[i], regions[i]});
    made.bytes += regions[i].bytes;
  }
  return std::make_shared<const Precomputed>(std::move(made));
}

/// The results lie in as few allocations as the device allows, since a large one gets large pages.
std::vector<Region> Precomputation::place(const ir::Schedule& schedule,
                                          std::span<const Region> resident) const {
  const std::shared_ptr<Memory> scratch = driver_.allocate(schedule.scratch_bytes);
  std::vector<Region> regions(bindings_.size());
  std::vector<Region*> block;
  std::uint64_t used = 0;
  const auto allocate_block = [&] {
    const std::shared_ptr<Memory> memory = driver_.allocate(std::exchange(used, 0));
    for (Region* region : std::exchange(block, {})) region->memory = memory;
  };
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const BufferAccess access = code_->plan().buffers[i]->access;
    const std::uint64_t bytes = schedule.buffer_bytes[i];
    regions[i] = access == BufferAccess::read ? resident[bindings_[i]]
                                              : Region{scratch, schedule.scratch_offsets[i], bytes};
    if (access != BufferAccess::write) continue;
    const std::uint64_t room = ir::round_up(bytes, ir::scratch_alignment);
    if (!block.empty() && used + room > driver_.max_buffer_bytes()) allocate_block();
    regions[i].offset = std::exchange(used, used + room);
    block.push_back(&regions[i]);
  }
  allocate_block();
  return regions;
}

/// Weights that are mapped from a file leave the process's memory as they are done with, so that they are
/// never all there beside their packed copies.
void Precomputation::run(const ir::Schedule& schedule, std::span<const Region> regions) const {
  constexpr std::size_t piece_bytes = std::size_t{4} << 20;
  std::vector<const ir::Step*> last_reader(regions.size());
  for (const ir::Step& step : schedule.steps) {
    for (const std::uint32_t binding : step.buffers) {
      if (code_->plan().buffers[binding]->access == BufferAccess::read) last_reader[binding] = &step;
    }
  }
  ir::Schedule piece{schedule.buffer_bytes, schedule.scratch_offsets, schedule.scratch_bytes, {}};
  std::vector<std::span<std::byte>> done;
  std::size_t done_bytes = 0;
  for (const ir::Step& step : schedule.steps) {
    piece.steps.push_back(step);
    for (const std::uint32_t binding : step.buffers) {
      const Region& region = regions[binding];
      if (last_reader[binding] != &step || region.memory->host() == nullptr) continue;
      done_bytes += done.emplace_back(region.memory->host() + region.offset, region.bytes).size();
    }
    if (done_bytes < piece_bytes && &step != &schedule.steps.back()) continue;
    // The job stays out of the device's log, so that it throws its own fault and no other.
    const std::unique_ptr<Job> job = code_->prepare(piece, regions);
    job->start();
    finish(*job, code_->plan());
    for (const std::span<std::byte> bytes : std::exchange(done, {})) ir::release_file_pages(bytes);
    piece.steps.clear();
    done_bytes = 0;
  }
}

}  // namespace kiln::detail
