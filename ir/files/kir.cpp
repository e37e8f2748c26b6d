#include <kiln/files.h>

#include "ir/core/module.h"
#include "ir/support/file.h"

namespace kiln {

Program read_kir(const std::string& path, ParseOptions options) {
  options.file_name = path;
  options.allow_imports = true;
  // One byte past the limit on text is enough for the parser to complain.
  return parse(ir::InputFile(path).text(0, ir::limits::text_bytes + 1), options);
}

}  // namespace kiln
