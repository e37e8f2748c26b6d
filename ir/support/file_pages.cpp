#include "ir/support/file_pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ir/support/file.h"

namespace kiln::ir {

// MADV_DONTNEED would clear any other page. Linux's page map has a word for each, which tells them apart.
void release_file_pages(std::span<std::byte> bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  const std::size_t ahead = (page - address % page) % page;
  if (bytes.size() < ahead + page) return;
  Descriptor map;
  map.reset(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  std::vector<std::uint64_t> words((bytes.size() - ahead) / page);
  const std::size_t wanted = words.size() * sizeof(words[0]);
  const auto position = static_cast<off_t>((address + ahead) / page * sizeof(words[0]));
  if (!map || pread(map.get(), words.data(), wanted, position) != static_cast<ssize_t>(wanted)) return;
  const auto is_of_file = [](std::uint64_t word) { return (word >> 61 & 1) != 0; };
  for (auto last = words.begin(); last != words.end();) {
    const auto first = std::find_if(last, words.end(), is_of_file);
    last = std::find_if_not(first, words.end(), is_of_file);
    if (first == last) return;
    madvise(bytes.data() + ahead + static_cast<std::size_t>(first - words.begin()) * page,
            static_cast<std::size_t>(last - first) * page, MADV_DONTNEED);
  }
}

}  // namespace kiln::ir
