// NumPy's format: a magic string, a version, the header's length, a Python dict as text, then the elements.

#include <algorithm>
#include <array>
#include <charconv>
#include <list>
#include <optional>

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/files.h>

#include "ir/files/formats.h"
#include "ir/files/new_folder.h"
#include "ir/runtime/layout.h"
#include "ir/support/file.h"
#include "ir/support/messages.h"

namespace kiln {

namespace {

namespace fs = std::filesystem;

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::uint64_t longest_header = std::uint64_t{1} << 20;
constexpr std::size_t highest_rank = 64;  // NumPy's own limit.
constexpr const char* save_again = "save the array again with `numpy.save`, or copy the whole file.";
constexpr std::array numpy_types = {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, f32, f64};

/// NumPy's name for a type, without the byte order: "f4".
std::string type_code(DType type) {
  const char kind = type == boolean ? 'b' : is_float(type) ? 'f' : is_signed(type) ? 'i' : 'u';
  return fmt::format("{}{}", kind, size_of(type));
}

struct Header {
  std::optional<DType> type;
  bool big_endian = false;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

class HeaderParser {
 public:
  HeaderParser(const ir::InputFile& file, std::string_view text) : file_(file), rest_(text) {}

  Header parse() {
    expect("{");
    list_until("}", [&] { entry(); });
    skip_spaces();
    if (!rest_.empty()) malformed("nothing more");
    if (!header_.type || !header_.fortran_order || !header_.shape) {
      malformed("the keys `descr`, `fortran_order` and `shape`");
    }
    return header_;
  }

 private:
  [[noreturn]] void malformed(std::string_view expected) const {
    file_.reject(fmt::format("the .npy header is malformed: expected {}", expected), save_again);
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed(fmt::format("`{}`", token));
  }

  /// Python allows a comma after the last item.
  template <class Item>
  void list_until(std::string_view close, const Item& item) {
    while (!accept(close)) {
      item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) malformed("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void entry() {
    const std::string_view key = string();
    expect(":");
    if (key == "descr") {
      type();
    } else if (key == "fortran_order") {
      header_.fortran_order = accept("True");
      if (!*header_.fortran_order) expect("False");
    } else if (key == "shape") {
      header_.shape.emplace();
      expect("(");
      list_until(")", [&] { dimension(); });
    } else {
      malformed("only the keys `descr`, `fortran_order` and `shape`");
    }
  }

  void type() {
    if (accept("[") || accept("(")) {
      file_.reject("this is a structured array", "save each field as an array of its own.");
    }
    std::string_view code = string();
    header_.big_endian = code.starts_with('>');
    if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
    const auto found = std::ranges::find(numpy_types, code, type_code);
    if (found == numpy_types.end()) refuse_type(code);
    header_.type = *found;
  }

  [[noreturn]] void refuse_type(std::string_view code) const {
    if (code == "V2") {
      file_.reject("this array has a raw two-byte type, perhaps bfloat16, which .npy cannot name",
                   "save it in a safetensors file.");
    }
    const std::size_t kind =
        code.empty() ? std::string_view::npos : std::string_view("OcSUMmfV").find(code[0]);
    constexpr std::array kinds = {"an object",  "a complex",   "a string",      "a string",
                                  "a datetime", "a timedelta", "a long double", "a structured"};
    if (kind == std::string_view::npos) malformed("a type such as `<f4`");
    file_.reject(fmt::format("this is {} array, which kiln has no type for", kinds.at(kind)),
                 "convert it to plain numbers first, as with `.astype(\"float32\")`.");
  }

  void dimension() {
    skip_spaces();
    std::int64_t dim = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), dim);
    if (error != std::errc() || dim < 0) malformed("a dimension from 0 to 2^63 - 1");
    if (header_.shape->size() == highest_rank) malformed(fmt::format("at most {} dimensions", highest_rank));
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    accept("L");  // Python 2 wrote its long integers so.
    header_.shape->push_back(dim);
  }

  const ir::InputFile& file_;
  std::string_view rest_;
  Header header_;
};

/// The header, and where the elements start.
std::pair<Header, std::uint64_t> read_header(const ir::InputFile& file) {
  const std::string start = file.text(0, magic.size() + 2);
  if (!start.starts_with(magic)) ir::reject_known_format(file);
  if (!start.starts_with(magic) || start.size() < magic.size() + 2) {
    file.reject(start.empty() ? "the file is empty" : "this is not a .npy file", save_again);
  }
  const int version = static_cast<unsigned char>(start[magic.size()]);
  if (version < 1 || version > 3) {
    file.reject(fmt::format("this is version {} of the .npy format; kiln reads 1 to 3", version), save_again);
  }
  const std::uint64_t width = version == 1 ? 2 : 4;
  const std::uint64_t length = ir::from_little_endian(file.text(start.size(), width));
  const std::uint64_t end = start.size() + width + length;
  if (end > file.size()) file.reject("the file is truncated: it ends inside its header", save_again);
  if (length > longest_header) {
    file.reject(fmt::format("the header is {} bytes, past the limit of {}", length, longest_header),
                save_again);
  }
  return {HeaderParser(file, file.text(end - length, length)).parse(), end};
}

void swap_bytes(const Tensor& tensor) {
  const std::span<std::byte> bytes = tensor.bytes();
  const std::size_t width = size_of(tensor.dtype());
  for (std::size_t at = 0; at < bytes.size(); at += width) std::ranges::reverse(bytes.subspan(at, width));
}

Tensor reverse_axes(Tensor tensor) {
  const auto rank = static_cast<int>(tensor.rank());
  for (int axis = 0; axis < rank / 2; ++axis) tensor = tensor.transpose(axis, rank - 1 - axis);
  return ir::dense_on_host(tensor);
}

/// All that comes before the elements, which NumPy aligns to 64 bytes.
std::string header_of(const std::string& path, const Tensor& tensor) {
  if (tensor.dtype() == bf16 || tensor.rank() > highest_rank) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("NumPy has no arrays of {}", ir::format_type(tensor.dtype(), tensor.shape())),
                "write a .safetensors file instead.", {path});
  }
  std::string dims;
  for (const std::int64_t dim : tensor.shape()) dims += fmt::format("{}{}", dims.empty() ? "" : ", ", dim);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(tensor.dtype()) == 1 ? '|' : '<', type_code(tensor.dtype()), dims,
                                 tensor.rank() == 1 ? "," : "");
  const std::string start = std::string(magic) + ir::to_little_endian(1, 2);
  dict.append(63 - (start.size() + 2 + dict.size()) % 64, ' ');
  return start + ir::to_little_endian(dict.size() + 1, 2) + dict + "\n";
}

/// Writes a finished draft.
void add_draft(std::list<ir::OutputFile>& drafts, const std::string& path, const Tensor& tensor) {
  const std::string header = header_of(path, tensor);
  const Tensor host = ir::dense_on_host(tensor);
  ir::OutputFile& file = drafts.emplace_back(path);
  file.write(header);
  file.write(host.bytes());
  file.finish();
}

}  // namespace

Tensor read_npy(const std::string& path) { return ir::read_npy(ir::InputFile(path)); }

Tensor ir::read_npy(const InputFile& file) {
  const auto [header, start] = read_header(file);
  Shape shape = *header.shape;
  const std::string type = ir::format_type(*header.type, shape);
  const std::optional<std::uint64_t> count = ir::count_elements(shape);
  if (!count) file.reject(fmt::format("the header says {}, whose size overflows", type), save_again);
  const std::uint64_t needed = *count * size_of(*header.type);
  if (const std::uint64_t held = file.size() - start; held != needed) {
    file.reject(fmt::format("the file is {}: {} takes {} bytes, but {} follow the header",
                            held < needed ? "truncated" : "longer than its header says", type, needed, held),
                save_again);
  }
  if (*header.fortran_order) std::ranges::reverse(shape);
  const Tensor tensor(*header.type, shape);
  file.read(start, tensor.bytes());
  if (header.big_endian) swap_bytes(tensor);
  return *header.fortran_order ? reverse_axes(tensor) : tensor;
}

void write_npy(const std::string& path, const Tensor& tensor) {
  std::list<ir::OutputFile> drafts;
  add_draft(drafts, path, tensor);
  drafts.front().commit();
}

void write_npy_folder(const std::string& folder, const TensorMap& tensors) {
  ir::NewFolder new_folder;
  new_folder.make(folder);
  std::list<ir::OutputFile> drafts;
  for (const auto& [name, tensor] : tensors) {
    if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      throw Error(ErrorCode::invalid_argument, fmt::format("`{}` cannot be the name of a file", name),
                  "rename the tensor, or write a .safetensors file instead.");
    }
    add_draft(drafts, fs::path(folder) / (name + ".npy"), tensor);
  }
  for (ir::OutputFile& draft : drafts) draft.commit();
  new_folder.keep();
}

}  // namespace kiln
