#include "backends/cache/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>

#include "backends/cache/build_id.h"

namespace kiln::cache {

namespace {

constexpr std::size_t hash_digits = 64;
constexpr std::uint64_t block_bytes = 4096;
constexpr const char* extension = ".kiln";
/// It has a byte for each block that has been stored, so that the folder is listed only when it is full.
constexpr const char* tally_name = "tally";
// A link is not followed, and a pipe is not waited for.
constexpr int plain_file = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

std::string hash_of(std::initializer_list<std::string_view> parts) {
  llvm::BLAKE3 hasher;
  for (const std::string_view part : parts) {
    hasher.update(ir::to_little_endian(part.size(), 8));
    hasher.update(llvm::StringRef(part));
  }
  return llvm::toHex(hasher.final(), true);
}

std::uint64_t blocks_in(std::uint64_t bytes) { return bytes / block_bytes + 1; }

/// What it holds will be run, so nobody else may be able to write it.
bool is_private(int descriptor, mode_t type, struct stat& status) {
  return fstat(descriptor, &status) == 0 && (status.st_mode & S_IFMT) == type && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/// A write past the process's limit on the size of files would end it with a signal.
bool write_whole(int descriptor, std::string_view bytes, std::uint64_t present = 0) {
  rlimit limit = {};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && present + bytes.size() <= limit.rlim_cur &&
         write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes);
}

/// An entry, or the draft of one.
bool is_ours(std::string_view name) {
  return name.ends_with(extension) && name.find_first_not_of("0123456789abcdef") == hash_digits;
}

}  // namespace

Cache::Cache(const CompileOptions& options)
    : options_(fmt::format("{} {} {}", options.unchecked, options.exact, options.arch)),
      max_bytes_(options.cache.max_bytes) {
  // Line information quotes source text that is in no compiler's input.
  if (options.cache.folder.empty() || options.line_info || build_id().empty()) return;
  std::filesystem::path path;
  for (const std::filesystem::path& part : std::filesystem::path(options.cache.folder))
    mkdir((path /= part).c_str(), 0700);
  folder_.reset(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (struct stat status = {}; !is_private(folder_.get(), S_IFDIR, status)) folder_.reset();
}

std::string Cache::key(std::initializer_list<std::string_view> inputs) const {
  return hash_of({build_id(), options_, hash_of(inputs)});
}

std::optional<std::string> Cache::find(const std::string& key) const {
  if (!folder_) return std::nullopt;
  ir::Descriptor file;
  file.reset(openat(folder_.get(), (key + extension).c_str(), O_RDONLY | plain_file));
  struct stat status = {};
  if (!is_private(file.get(), S_IFREG, status)) return std::nullopt;
  const auto size = static_cast<std::uint64_t>(status.st_size);
  if (size < hash_digits || size > max_bytes_) return std::nullopt;
  std::string bytes(size, '\0');
  if (read(file.get(), bytes.data(), size) != status.st_size) return std::nullopt;
  const std::string seal = bytes.substr(size - hash_digits);
  bytes.resize(size - hash_digits);
  if (seal != hash_of({key, bytes})) return std::nullopt;
  futimens(file.get(), nullptr);
  return bytes;
}

void Cache::store(const std::string& key, std::string_view bytes) const {
  if (!folder_ || !make_room(blocks_in(bytes.size() + hash_digits))) return;
  const int folder = folder_.get();
  const std::string draft = fmt::format("{}.{}{}", key, gettid(), extension);
  unlinkat(folder, draft.c_str(), 0);  // A thread of this number may have been killed.
  ir::Descriptor file;
  file.reset(openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | plain_file, 0600));
  if (!file) return;
  if (!write_whole(file.get(), std::string(bytes) + hash_of({key, bytes})) || !file.reset() ||
      renameat(folder, draft.c_str(), folder, (key + extension).c_str()) != 0)
    unlinkat(folder, draft.c_str(), 0);
}

std::string Cache::get(std::initializer_list<std::string_view> inputs,
                       const std::function<std::string()>& compile) const {
  if (!folder_) return compile();
  const std::string name = key(inputs);
  if (std::optional<std::string> found = find(name)) return std::move(*found);
  std::string bytes = compile();
  store(name, bytes);
  return bytes;
}

/// It takes no lock, which a stopped process could hold for ever. A race can only lose the count of a few
/// entries, until the next trim.
bool Cache::make_room(std::uint64_t blocks) const {
  const std::uint64_t most = max_bytes_ / block_bytes;
  if (blocks > most) return false;
  ir::Descriptor tally;
  tally.reset(openat(folder_.get(), tally_name, O_WRONLY | O_CREAT | O_APPEND | plain_file, 0600));
  struct stat status = {};
  if (!is_private(tally.get(), S_IFREG, status)) return false;
  auto counted = static_cast<std::uint64_t>(status.st_size);
  if (counted == 0 || counted + blocks > most) {
    blocks += trim((most - blocks) / 4 * 3);
    if (ftruncate(tally.get(), 0) != 0) return false;
    counted = 0;
  }
  return write_whole(tally.get(), std::string(blocks, '.'), counted);
}

/// Removes what was used longest ago, and returns the blocks that are left.
std::uint64_t Cache::trim(std::uint64_t most_blocks) const {
  std::vector<std::tuple<time_t, long, std::uint64_t, std::string>> files;
  std::uint64_t total = 0;
  DIR* const listing = fdopendir(openat(folder_.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (listing == nullptr) return most_blocks;
  while (const dirent* each = readdir(listing)) {
    struct stat status = {};
    if (!is_ours(each->d_name) || fstatat(folder_.get(), each->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
      continue;
    const std::uint64_t blocks = blocks_in(static_cast<std::uint64_t>(status.st_size));
    files.emplace_back(status.st_mtim.tv_sec, status.st_mtim.tv_nsec, blocks, each->d_name);
    total += blocks;
  }
  closedir(listing);
  std::ranges::sort(files);
  for (const auto& [seconds, nanoseconds, blocks, name] : files) {
    if (total <= most_blocks) break;
    unlinkat(folder_.get(), name.c_str(), 0);
    total -= blocks;
  }
  return total;
}

}  // namespace kiln::cache
