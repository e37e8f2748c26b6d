#pragma once

#include <string>
#include <string_view>

namespace kiln::test {

/// An empty temporary folder, removed with all that it holds.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  std::string path(const std::string& name = "") const { return path_ + "/" + name; }
  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view contents) const;
  /// Everything under it, hidden files too, sorted and with spaces between.
  std::string listing() const;

 private:
  std::string path_;
};

std::string contents_of(const std::string& path);

/// Where a file of the repository is: in the checkout, or under KILN_SOURCE_DIR if that is set.
std::string source_path(const std::string& name);

}  // namespace kiln::test
