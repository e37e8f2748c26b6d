#include <kiln/memory_report.h>

#include <algorithm>
#include <map>
#include <new>

#include <fmt/core.h>

#include "backends/pipelines.h"
#include "backends/report.h"
#include "ir/core/locator.h"
#include "ir/support/shape.h"
#include "ir/support/tables.h"
#include "reference/traffic.h"

namespace kiln {

namespace {

using reference::Count;

/// All the copies of one access in one kernel.
struct Tally {
  Count count = {};
  double bytes = 0;
  const reference::Array* array = nullptr;
  std::uint32_t width = 1;
};

std::string fix_for_buffer(const reference::Array& array, std::optional<std::uint32_t> stride,
                           std::uint32_t width) {
  if (!stride)
    return "neighbouring invocations go to scattered elements: sort or group the indices, or let each "
           "invocation of a warp take a part of the same row.";
  if (*stride <= width)
    return "a warp's elements are in short or misaligned runs: make the workgroup wider along x, and pad the "
           "rows to a multiple of 32 bytes.";
  const Shape& strides = array.geometry.strides;
  const auto contiguous = std::ranges::find(strides, 1);
  if (std::ranges::count(strides, *stride) == 0 || contiguous == strides.end())
    return fmt::format(
        "neighbouring invocations are {} elements apart: give them neighbouring elements, and step each by "
        "the workgroup's size.",
        *stride);
  return fmt::format(
      "neighbouring invocations are {} elements apart: put axis {} of `{}` along x, or pass a tile through "
      "shared memory.",
      *stride, contiguous - strides.begin(), array.symbol->name);
}

std::string fix_for_shared(const reference::Array& array, std::optional<std::uint32_t> stride,
                           ir::AccessKind kind) {
  if (kind == ir::AccessKind::atomic && stride.value_or(0) == 0)
    return "atomics on one word take turns: combine the values with a workgroup operation first, or keep "
           "several copies of the array.";
  Shape dims = array.geometry.dims;
  if (dims.size() < 2 || !stride || *stride < dims.back())
    return "the lanes of a warp meet in a bank: give neighbouring invocations neighbouring elements, or make "
           "the stride between them an odd number of words.";
  dims.back() += std::max<std::int64_t>(1, 4 / static_cast<std::int64_t>(size_of(array.symbol->type)));
  return fmt::format("pad the row: `shared {}: {}`.", array.symbol->name,
                     ir::format_type(array.symbol->type, dims));
}

class Reporter {
 public:
  Reporter(const ir::Module& source, bool is_lowered)
      : source_(source), locate_(source), is_lowered_(is_lowered) {}

  void add(const reference::Code& code, const std::vector<Count>& counts, std::uint64_t groups) {
    const std::uint64_t all = reference::group_count(code);
    const double scale = static_cast<double>(all) / static_cast<double>(groups);
    if (groups < all)
      sampling_ += fmt::format("Kernel {} is estimated from {} of its {} workgroups.\n", code.kernel->name,
                               groups, all);
    std::map<reports::Site, Tally> tallies;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const reference::Site& site = code.sites[i];
      const double lanes = static_cast<double>(counts[i].lanes) * scale;
      report_.flops += lanes * site.flops;
      if (!site.access || counts[i].requests == 0) continue;
      const reference::Array& array = code.arrays[site.array];
      Tally& tally = tallies[reports::site_of(site.where, *site.access,
                                              (is_lowered_ ? array.symbol->root() : *array.symbol).name)];
      tally.count += counts[i];
      tally.bytes += lanes * site.width * static_cast<double>(size_of(array.symbol->type));
      tally.array = &array;
      tally.width = std::max(tally.width, site.width);
    }
    for (const auto& [site, tally] : tallies) add(code.kernel->name, site, tally, scale);
  }

  MemoryReport finish() && {
    for (auto& [waste, access] : by_waste_) report_.accesses.push_back(std::move(access));
    report_.text = sampling_ + totals() + worst() + listing();
    return std::move(report_);
  }

 private:
  void add(const std::string& kernel, const reports::Site& site, const Tally& tally, double scale) {
    const auto& [file, line, column, kind, name] = site;
    const Count& count = tally.count;
    const auto requests = static_cast<double>(count.requests);
    const auto cost = static_cast<double>(count.cost);
    const auto least = static_cast<double>(count.least);
    MemoryAccess access{kernel,
                        locate_({file, line, column}),
                        name,
                        std::string(ir::access_kind_names.at(static_cast<std::size_t>(kind))),
                        requests * scale,
                        tally.bytes,
                        static_cast<double>(count.lanes) / requests / reference::warp_lanes};
    access.wasted = (cost - least) * scale;
    // A run that merely starts inside a sector takes a quarter more.
    const bool is_wasteful = cost > 1.3 * least;
    if (tally.array->symbol->kind == ir::SymbolKind::shared_array) {
      access.bank_conflict_ways = cost / least;
      report_.shared_bytes += tally.bytes;
      if (is_wasteful) access.fix = fix_for_shared(*tally.array, count.worst.second, kind);
    } else {
      access.sectors_per_request = cost / requests;
      report_.buffer_bytes += tally.bytes;
      report_.sector_bytes += cost * scale * reference::sector_bytes;
      if (is_wasteful) access.fix = fix_for_buffer(*tally.array, count.worst.second, tally.width);
    }
    by_line_[{file, line}] += fmt::format("      |     {}\n", describe(access));
    by_waste_.emplace(-access.wasted, std::move(access));
  }

  static std::string describe(const MemoryAccess& access) {
    const double ways = access.bank_conflict_ways.value_or(0);
    const std::string figure = access.sectors_per_request
                                   ? fmt::format("{:.3g} sectors per request", *access.sectors_per_request)
                               : ways > 1 ? fmt::format("{:.3g}-way bank conflict", ways)
                                          : "no bank conflict";
    return fmt::format("{} {}: {}, {:.0f}% of lanes", access.kind, access.array, figure,
                       100 * access.active_lanes);
  }

  std::string totals() const {
    return fmt::format(
        "Buffers: {} asked for, {} moved. Shared memory: {}. Arithmetic: {}.\n",
        ir::format_amount(report_.buffer_bytes, "B"), ir::format_amount(report_.sector_bytes, "B"),
        ir::format_amount(report_.shared_bytes, "B"), ir::format_amount(report_.flops, "FLOP"));
  }

  std::string worst() const {
    constexpr int most = 10;
    std::string text;
    int shown = 0;
    for (const MemoryAccess& access : report_.accesses) {
      if (access.fix.empty() || ++shown > most) continue;
      text += fmt::format("{}: {}\n  Fix: {}\n", ir::brief(access.location), describe(access), access.fix);
    }
    return text.empty() ? "No access wastes much.\n" : "The worst accesses:\n" + text;
  }

  /// Of C++, which kiln does not have, it shows only the numbers of the lines that have accesses.
  std::string listing() const {
    std::string text;
    for (auto each = by_line_.begin(); each != by_line_.end();) {
      const std::uint32_t file = each->first.first;
      if (file < source_.sources.size())
        text += fmt::format("\n{}\n", ir::printable_ascii(source_.sources[file].name));
      const auto& lines =
          file < source_.sources.size() ? locate_.lines(file) : std::vector<std::string_view>();
      std::size_t shown = 0;
      const auto show_up_to = [&](std::size_t last) {
        for (; shown < std::min(last, lines.size()); ++shown)
          text += fmt::format("{:>5} | {}\n", shown + 1, lines[shown]);
      };
      for (; each != by_line_.end() && each->first.first == file; ++each) {
        show_up_to(each->first.second);
        text += (lines.empty() ? fmt::format("{:>5} |\n", each->first.second) : "") + each->second;
      }
      show_up_to(lines.size());
    }
    return text;
  }

  const ir::Module& source_;
  ir::Locator locate_;
  bool is_lowered_;
  MemoryReport report_;
  std::string sampling_;
  std::multimap<double, MemoryAccess> by_waste_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::string> by_line_;
};

}  // namespace

MemoryReport memory_report(const Program& program, const Arguments& arguments,
                           const MemoryReportOptions& options) try {
  const ir::Module& source = ir::module_of(program);
  if ((options.joined_for && !options.joined_for->has(Target::Feature::simt)) ||
      options.reference.threads < 0) {
    throw Error(ErrorCode::invalid_argument,
                options.reference.threads < 0 ? "the number of threads is negative"
                                              : "accesses can be counted only as a GPU joins them",
                "give a target such as `cuda` or `h100`, and 0 threads or more.");
  }
  std::optional<ir::Module> lowered;
  if (std::optional<Target> target = options.joined_for) {
    // The reference cannot run a warpgroup's instructions.
    if (target->has(Target::Feature::warpgroups))
      target = Target::named(target->to_string() + ",-warpgroups");
    lowered = passes::lower(source, pipeline_for(*target));
  }
  Reporter reporter(source, lowered.has_value());
  reference::count_traffic(lowered ? *lowered : source, arguments, options.reference, options.sample,
                           [&](const auto&... counted) { reporter.add(counted...); });
  return std::move(reporter).finish();
} catch (const std::bad_alloc&) {
  throw Error(ErrorCode::out_of_memory, "the reference ran out of memory", "use a smaller input.");
}

}  // namespace kiln
