#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/core/checks.h"

namespace kiln::cpu {

/// In the status word, this makes every kernel return soon.
inline constexpr std::uint32_t cancelled_status = 0xffff'ffff;

/// A strip finds its memory from the index of lane 0, less any constant, which may lie a little outside the
/// array and so have wrapped. Adding this margin before widening the index undoes that, in an array of at
/// most `max_addressed_elements`. A larger array must be known to be so, and is then reached lane by lane.
inline constexpr std::int64_t address_margin = std::int64_t{1} << 20;
inline constexpr std::uint64_t max_addressed_elements = (std::uint64_t{1} << 32) - 2 * address_margin;

/// How the lanes of a strip reach memory, from the cheapest to the dearest. The last is in a loop that
/// runs lane by lane.
enum class Pattern : std::uint8_t { uniform, contiguous, transposed, strided, gather, scalar };

/// What writing a kernel's code found out, for those who run it and for `ir-dump --emit report`.
struct KernelFacts {
  struct Access {
    ir::Span where;
    std::string array;
    ir::AccessKind kind = ir::AccessKind::load;
    Pattern pattern = Pattern::uniform;
  };

  unsigned strip_width = 1;
  std::uint64_t workspace_bytes = 0;
  std::vector<Access> accesses;  ///< Outside cold code.
  /// The buffers and views that it takes to have at most `max_addressed_elements`.
  std::vector<ir::SymbolRef> unsized_arrays;
};

}  // namespace kiln::cpu
