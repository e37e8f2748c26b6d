#include "tools/cli/tensor_file.h"

#include <algorithm>
#include <map>
#include <memory>

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/files.h>
#include <kiln/gguf.h>

#ifdef KILN_HAS_MINIZIP
#include <minizip/unzip.h>
#endif

#include "ir/files/formats.h"
#include "ir/support/messages.h"

namespace kiln::cli {

namespace {

#ifdef KILN_HAS_MINIZIP

/// A zip archive of `.npy` files.
class Npz {
 public:
  explicit Npz(const std::string& path) : file_(path), zip_(unzOpen64(path.c_str()), unzClose) {
    const std::string start = file_.text(0, 256);
    if (!zip_ && (!start.starts_with("PK") || start.find("data.pkl") != std::string::npos))
      ir::reject_known_format(file_);
    expect(zip_ != nullptr);
    std::string buffer(1 << 16, '\0');  // The format's longest name.
    for (int status = unzGoToFirstFile(zip_.get()); status != UNZ_END_OF_LIST_OF_FILE;
         status = unzGoToNextFile(zip_.get())) {
      expect(status == UNZ_OK && unzGetCurrentFileInfo64(zip_.get(), nullptr, buffer.data(), buffer.size(),
                                                         nullptr, 0, nullptr, 0) == UNZ_OK);
      std::string_view name =
          buffer.c_str();  // NOLINT(readability-redundant-string-cstr): it ends at the first 0.
      if (name.ends_with("data.pkl")) ir::reject_known_format(file_);
      if (name.ends_with(".npy")) name.remove_suffix(4);
      unzGetFilePos64(zip_.get(), &members_[std::string(name)]);
    }
  }

  std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(members_.size());
    for (const auto& [name, place] : members_) result.push_back(name);
    return result;
  }

  Tensor read(const std::string& name) {
    expect(unzGoToFilePos64(zip_.get(), &members_.at(name)) == UNZ_OK &&
           unzOpenCurrentFile(zip_.get()) == UNZ_OK);
    std::string contents;
    std::string block(1 << 20, '\0');
    while (const int count =
               unzReadCurrentFile(zip_.get(), block.data(), static_cast<unsigned>(block.size()))) {
      expect(count > 0);
      contents.append(block, 0, static_cast<std::size_t>(count));
    }
    expect(unzCloseCurrentFile(zip_.get()) == UNZ_OK);  // It compares the checksum.
    return ir::read_npy(ir::InputFile(file_.path() + ":" + name, std::move(contents)));
  }

 private:
  void expect(bool holds) const {
    if (!holds)
      file_.reject("this is not a whole .npz archive",
                   "save it again with `numpy.savez`, or copy all of it.");
  }

  ir::InputFile file_;
  std::unique_ptr<void, int (*)(unzFile)> zip_;
  std::map<std::string, unz64_file_pos> members_;
};

#endif

}  // namespace

TensorFile::TensorFile(const std::string& path) : path_(path) {
  const auto open = [&](const auto& file) {
    names_ = file->names();
    std::ranges::sort(names_);
    read_ = [file](const std::string& name) { return file->read(name); };
  };
  if (path.ends_with(".gguf")) {
    open(std::make_shared<GgufFile>(path));
    return;
  }
  if (!path.ends_with(".npz")) {
    open(std::make_shared<SafetensorsFile>(path));
    return;
  }
#ifdef KILN_HAS_MINIZIP
  open(std::make_shared<Npz>(path));
#else
  throw Error(ErrorCode::invalid_file, "this kiln was built without minizip, and cannot read an .npz archive",
              "install it (Debian: libminizip-dev) and build again, or use a safetensors file.", {path});
#endif
}

bool TensorFile::contains(const std::string& name) const { return std::ranges::binary_search(names_, name); }

Tensor TensorFile::read(const std::string& name) const {
  if (contains(name)) return read_(name);
  throw Error(ErrorCode::unknown_name, fmt::format("there is no tensor `{}` in the file", name),
              ir::suggest(name, names_), {path_});
}

}  // namespace kiln::cli
