#pragma once

#include <filesystem>
#include <list>
#include <string>

#include "ir/support/file.h"

namespace kiln::ir {

/// Makes a folder, and unless it is kept, removes again what it made.
class NewFolder {
 public:
  NewFolder() = default;
  NewFolder(const NewFolder&) = delete;
  NewFolder& operator=(const NewFolder&) = delete;
  ~NewFolder() {
    std::error_code ignored;
    for (const std::filesystem::path& folder : made_) std::filesystem::remove(folder, ignored);
  }

  void make(const std::string& folder) {
    std::filesystem::path path;
    for (const std::filesystem::path& part : std::filesystem::path(folder)) {
      path /= part;
      std::error_code error;
      if (std::filesystem::create_directory(path, error)) made_.push_front(path);
      if (error) io_error("make the folder", folder, error.value());
    }
  }
  void keep() { made_.clear(); }

 private:
  std::list<std::filesystem::path> made_;
};

}  // namespace kiln::ir
