#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/dtype.h>
#include <kiln/scalar.h>

namespace kiln {

namespace detail {
struct Access;
}
namespace ir {
struct Module;
}

enum class BufferAccess : std::uint8_t { read, write, read_write, scratch };

struct ParamInfo {
  std::string name;
  DType type;
  std::optional<Scalar> default_value;
};

struct BufferInfo {
  std::string name;
  DType type;
  BufferAccess access;
  std::vector<std::string> dims;  ///< Each dimension as `.kir` text.
};

/// A validated, immutable program. It is cheap to copy, and may be shared between threads.
class Program {
 public:
  const std::string& name() const;
  std::vector<ParamInfo> params() const;
  /// In binding order.
  std::vector<BufferInfo> buffers() const;
  /// The names of the `read` buffers that it declares constant, in binding order.
  std::vector<std::string> constants() const;
  /// The program as `.kir` text, which `parse` reads back.
  std::string to_text() const;

 private:
  friend struct detail::Access;
  explicit Program(std::shared_ptr<const ir::Module> module) : module_(std::move(module)) {}
  std::shared_ptr<const ir::Module> module_;
};

struct ParseOptions {
  std::string file_name = "<text>";  ///< What messages call the text.
  /// New values for `const` and `type` declarations, as `.kir` text: {{"tile", "32"}, {"F", "f16"}}.
  std::map<std::string, std::string> overrides = {};
  /// Lets `import` read files, relative to the folder of `file_name`.
  bool allow_imports = false;
};

/// Reads and validates `.kir` text.
Program parse(std::string_view text, const ParseOptions& options = {});

}  // namespace kiln
