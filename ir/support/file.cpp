#include "ir/support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include <fmt/core.h>
#include <kiln/error.h>

namespace kiln::ir {

namespace {

constexpr mode_t default_mode = 0666;

std::string advice(int number) {
  switch (number) {
    case ENOENT:
    case ENOTDIR: return "check the path, and that its folder exists.";
    case EISDIR: return "name a file, not a folder.";
    case EACCES:
    case EPERM:
    case EROFS: return "change the permissions, or use another path.";
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return "make room, or write to another disk.";
    default: return "check the path and the disk, and try again.";
  }
}

/// Where a chain of symbolic links ends, even if nothing is there yet.
std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int max_links = 40;
  std::error_code not_a_link;
  for (int i = 0; i < max_links; ++i) {
    const std::filesystem::path next = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

}  // namespace

void io_error(std::string_view action, const std::string& path, int number) {
  throw Error(ErrorCode::io,
              fmt::format("cannot {} `{}`: {}", action, path, std::generic_category().message(number)),
              advice(number));
}

bool Descriptor::reset(int number) {
  const int old = std::exchange(number_, number);
  return old < 0 || close(old) == 0;
}

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a pipe waits for a writer.
  descriptor_.reset(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (!descriptor_ || fstat(descriptor_.get(), &status) != 0) io_error("read", path_, errno);
  if (S_ISDIR(status.st_mode)) io_error("read", path_, EISDIR);
  if (!S_ISREG(status.st_mode)) reject("this is a pipe or a device", "save the tensors to an ordinary file.");
  size_ = static_cast<std::uint64_t>(status.st_size);
}

InputFile::InputFile(std::string name, std::string contents)
    : path_(std::move(name)), contents_(std::move(contents)), size_(contents_.size()) {}

void InputFile::read(std::uint64_t offset, std::span<std::byte> into) const {
  if (!descriptor_) {
    std::ranges::copy(std::as_bytes(std::span(contents_)).subspan(std::min(offset, size_), into.size()),
                      into.begin());
    return;
  }
  while (!into.empty()) {
    const ssize_t count = pread(descriptor_.get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) io_error("read", path_, errno);
    if (count == 0) reject("the file became shorter while it was read", "wait until it is written.");
    offset += static_cast<std::uint64_t>(count);
    into = into.subspan(static_cast<std::size_t>(count));
  }
}

std::string InputFile::text(std::uint64_t offset, std::uint64_t count) const {
  std::string result(offset < size_ ? std::min(count, size_ - offset) : 0, '\0');
  read(offset, std::as_writable_bytes(std::span(result)));
  return result;
}

std::shared_ptr<void> InputFile::map(std::uint64_t offset, std::uint64_t count) const {
  const std::uint64_t ahead = offset % static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  void* pages = mmap(nullptr, ahead + count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                     descriptor_.get(), static_cast<off_t>(offset - ahead));
  if (pages == MAP_FAILED) io_error("map", path_, errno);
  return {static_cast<std::byte*>(pages) + ahead, [=](void*) { munmap(pages, ahead + count); }};
}

void InputFile::reject(std::string message, std::string fix) const {
  throw Error(ErrorCode::invalid_file, std::move(message), std::move(fix), {path_});
}

/// `create` makes a file of the name that it is given, and fails with EEXIST if there is one.
template <class Create>
void OutputFile::name_draft(const Create& create) {
  // The address sets apart the drafts that this process has at once.
  const auto first = reinterpret_cast<std::uintptr_t>(this);
  for (std::uintptr_t serial = first; draft_.empty(); ++serial) {
    std::filesystem::path name = target_.parent_path() / fmt::format(".kiln-{}-{:x}.tmp", getpid(), serial);
    if (create(name.c_str())) {
      draft_ = std::move(name);
    } else if (errno != EEXIST) {
      io_error("write", path_, errno);
    }
  }
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  struct stat old = {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists ? access(path_.c_str(), W_OK) != 0 : errno != ENOENT || path_.empty()) {
    io_error("write", path_, errno);
  }
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor_.reset(open(path_.c_str(), O_WRONLY | O_CLOEXEC));
    if (!descriptor_) io_error("write", path_, errno);
    return;
  }
  target_ = follow_links(std::filesystem::path(".") / path_);
  open_draft();
  if (exists) fchmod(descriptor_.get(), old.st_mode & 0777U);
}

void OutputFile::open_draft() {
#ifdef O_TMPFILE
  // A draft without a name vanishes even if the process is killed.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_.reset(open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, default_mode));
    if (descriptor_) return;
  }
#endif
  name_draft([&](const char* name) {
    descriptor_.reset(open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, default_mode));
    return static_cast<bool>(descriptor_);
  });
}

OutputFile::~OutputFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) io_error("write", path_, errno);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

void OutputFile::finish() {
  if (!descriptor_) return;
  if (!target_.empty()) {
    if (fsync(descriptor_.get()) != 0 && errno != EINVAL) io_error("write", path_, errno);
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor_.get());
    name_draft([&](const char* name) {
      return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (!descriptor_.reset()) io_error("write", path_, errno);
}

void OutputFile::commit() {
  finish();
  if (!draft_.empty() && rename(draft_.c_str(), target_.c_str()) != 0) io_error("write", path_, errno);
  draft_.clear();
}

std::uint64_t from_little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) value = value << 8U | static_cast<unsigned char>(bytes[i]);
  return value;
}

std::string to_little_endian(std::uint64_t value, std::size_t bytes) {
  std::string result;
  for (std::size_t i = 0; i < bytes; ++i) result += static_cast<char>(value >> (8 * i));
  return result;
}

}  // namespace kiln::ir
