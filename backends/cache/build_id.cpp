#include "backends/cache/build_id.h"

#include <link.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "ir/support/round_up.h"

namespace kiln::cache {

namespace {

using Segment = ElfW(Phdr);
using Note = ElfW(Nhdr);

std::string_view id_among(const char* notes, const Segment& segment) {
  const std::uint64_t alignment = std::max<std::uint64_t>(segment.p_align, 4);
  for (std::uint64_t at = 0; at + sizeof(Note) <= segment.p_memsz;) {
    const auto& note = *reinterpret_cast<const Note*>(notes + at);
    const std::string_view owner(notes + at + sizeof note, note.n_namesz);
    at = ir::round_up(at + sizeof note + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID && owner.starts_with("GNU")) return {notes + at, note.n_descsz};
    at = ir::round_up(at + note.n_descsz, alignment);
  }
  return {};
}

int look_in(dl_phdr_info* object, std::size_t /*size*/, void* result) {
  const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
  const std::uintptr_t here = reinterpret_cast<std::uintptr_t>(&look_in) - object->dlpi_addr;
  const auto holds_this = [&](const Segment& each) {
    return each.p_type == PT_LOAD && here - each.p_vaddr < each.p_memsz;
  };
  if (std::ranges::none_of(segments, holds_this)) return 0;
  auto& id = *static_cast<std::string_view*>(result);
  for (const Segment& segment : segments) {
    if (segment.p_type != PT_NOTE || !id.empty()) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
    id = id_among(reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr), segment);
  }
  return 1;
}

}  // namespace

std::string_view build_id() {
  static const std::string_view id = [] {
    std::string_view found;
    dl_iterate_phdr(look_in, &found);
    return found;
  }();
  return id;
}

}  // namespace kiln::cache
