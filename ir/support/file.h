#pragma once

// Reading and writing files, with every failure an Error that names the file.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kiln::ir {

/// Throws `io`: "cannot `action` the file", with the reason that the errno value `number` gives.
[[noreturn]] void io_error(std::string_view action, const std::string& path, int number);

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  /// Closes the old one, and says whether that worked.
  bool reset(int number = -1);
  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

/// A regular file, read in pieces.
class InputFile {
 public:
  explicit InputFile(std::string path);
  /// One that is in memory already, such as a member of an archive.
  InputFile(std::string name, std::string contents);

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> into) const;
  /// Up to `count` bytes: fewer where the file ends.
  std::string text(std::uint64_t offset, std::uint64_t count) const;
  /// Of a file on disk, at least one byte. What is written there is private.
  std::shared_ptr<void> map(std::uint64_t offset, std::uint64_t count) const;
  /// Throws `invalid_file`.
  [[noreturn]] void reject(std::string message, std::string fix) const;

 private:
  std::string path_;
  Descriptor descriptor_;
  std::string contents_;  ///< Without a descriptor.
  std::uint64_t size_ = 0;
};

/// A file that takes the place of `path` only at `commit`. Without that, nothing is left of it.
/// A device or a pipe cannot be replaced, and is written directly.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Does all that can fail for lack of space. Finish each file of a set before committing any.
  void finish();
  void commit();

 private:
  void open_draft();
  template <class Create>
  void name_draft(const Create& create);

  std::string path_;
  std::filesystem::path target_;  ///< `path_` with links followed; empty when it is written directly.
  std::filesystem::path draft_;   ///< Empty while the draft has no name.
  Descriptor descriptor_;
};

/// The number that `bytes` hold, lowest first.
std::uint64_t from_little_endian(std::string_view bytes);
std::string to_little_endian(std::uint64_t value, std::size_t bytes);

}  // namespace kiln::ir
