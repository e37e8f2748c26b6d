// GGUF, all little-endian: "GGUF", a version, the counts of tensors and of keys, the keys with their values,
// each tensor's name, dimensions, type and offset, and from the next multiple of the alignment on, the
// tensors' bytes.

#include <kiln/gguf.h>

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/core.h>

#include "ir/core/reject.h"
#include "ir/files/formats.h"
#include "ir/runtime/layout.h"
#include "ir/support/messages.h"

namespace kiln {

namespace {

constexpr const char* fetch_again = "download or convert the file again, and copy all of it.";
constexpr std::uint64_t longest_header = 256 << 20;
constexpr std::uint64_t most_entries = 1 << 20;
constexpr std::uint32_t string_type = 8, list_type = 9;

struct Format {
  std::uint32_t number;
  std::string_view name;
  DType type;
  std::uint64_t weights = 1, elements = 1;  ///< In a block: what it stands for, and how many of `type` it is.
};

constexpr auto formats = std::to_array<Format>({
    {0, "f32", f32},
    {1, "f16", f16},
    {2, "q4_0", u8, 32, 18},
    {3, "q4_1", u8, 32, 20},
    {6, "q5_0", u8, 32, 22},
    {7, "q5_1", u8, 32, 24},
    {8, "q8_0", u8, 32, 34},
    {12, "q4_k", u8, 256, 144},
    {13, "q5_k", u8, 256, 176},
    {14, "q6_k", u8, 256, 210},
    {24, "i8", i8},
    {25, "i16", i16},
    {26, "i32", i32},
    {27, "i64", i64},
    {28, "f64", f64},
    {30, "bf16", bf16},
});

struct Entry {
  std::uint32_t number = 0;
  const Format* format = nullptr;
  Shape shape = {};
  std::uint64_t offset = 0, bytes = 0;
};

class HeaderReader {
 public:
  explicit HeaderReader(const ir::InputFile& file) : file_(file), text_(file.text(0, 1 << 16)) {}

  std::uint64_t position() const { return at_; }

  /// It lasts until the next is taken.
  std::string_view take(std::uint64_t count, std::uint64_t size = 1) {
    if (count > (file_.size() - at_) / size)
      file_.reject("the file is truncated, or its header is damaged", fetch_again);
    if (count * size > longest_header - at_)
      file_.reject("the header is past the limit of 256 MiB", "keep large lists in tensors.");
    const std::uint64_t start = std::exchange(at_, at_ + count * size);
    if (at_ > text_.size()) text_ += file_.text(text_.size(), at_);
    return std::string_view(text_).substr(start, count * size);
  }
  std::uint32_t word() { return static_cast<std::uint32_t>(ir::from_little_endian(take(4))); }
  std::uint64_t count() { return ir::from_little_endian(take(8)); }
  std::string string() { return std::string(take(count())); }

  std::optional<GgufFile::Value> value(std::uint32_t type, int depth = 0) {
    if (type == string_type) return string();
    if (type != list_type) return numbers(type, 1).get(0);
    if (depth > 8) file_.reject("its lists are nested more than 8 deep", fetch_again);
    const std::uint32_t element = word();
    const std::uint64_t length = count();
    if (element != string_type && element != list_type) return numbers(element, length);
    std::vector<std::string> strings;
    for (std::uint64_t i = 0; i < length; ++i)
      element == string_type ? strings.push_back(string()) : void(value(element, depth + 1));
    if (element == list_type) return std::nullopt;
    return strings;
  }

 private:
  Tensor numbers(std::uint32_t type, std::uint64_t length) {
    constexpr std::array types = {u8, i8, u16, i16, u32, i32, f32, boolean, u8, u8, u64, i64, f64};
    if (type >= types.size()) file_.reject(fmt::format("a value has the unknown type {}", type), fetch_again);
    const std::string_view bytes = take(length, size_of(types[type]));
    Tensor tensor(types[type], {static_cast<std::int64_t>(length)});
    std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.bytes().begin());
    return tensor;
  }

  const ir::InputFile& file_;
  std::string text_;
  std::uint64_t at_ = 0;
};

Entry read_entry(const ir::InputFile& file, HeaderReader& in, const std::string& name) {
  const auto expect = [&](bool holds, const char* problem) {
    if (!holds) file.reject(fmt::format("the tensor {} {}", ir::in_quotes(name), problem), fetch_again);
  };
  Entry entry;
  const std::uint32_t rank = in.word();
  expect(rank <= 8, "has more than 8 axes");
  for (std::uint32_t axis = 0; axis < rank; ++axis) {
    const std::uint64_t size = in.count();
    expect(size >> 48 == 0, "is too large");
    entry.shape.insert(entry.shape.begin(), static_cast<std::int64_t>(size));
  }
  entry.number = in.word();
  entry.offset = in.count();
  const auto format = std::ranges::find(formats, entry.number, &Format::number);
  if (format == formats.end()) return entry;
  entry.format = &*format;
  if (format->weights > 1) {
    expect(rank > 0 && entry.shape.back() % format->weights == 0, "has rows that are not whole blocks");
    entry.shape.back() = static_cast<std::int64_t>(entry.shape.back() / format->weights * format->elements);
  }
  const std::uint64_t elements = ir::count_elements(entry.shape).value_or(file.size());
  expect(elements < file.size(), "is larger than the file, which is truncated");
  entry.bytes = elements * size_of(format->type);
  return entry;
}

}  // namespace

struct GgufFile::State {
  explicit State(const std::string& path) : file(path) {
    if (file.text(0, 4) != "GGUF") {
      ir::reject_known_format(file);
      file.reject(file.size() == 0 ? "the file is empty" : "this is not a GGUF file", fetch_again);
    }
    HeaderReader in(file);
    in.word();
    if (const std::uint32_t version = in.word(); version != 2 && version != 3) {
      file.reject(version << 8 == 0 && version != 0 ? "this GGUF file is big-endian"
                                                    : fmt::format("this is version {} of GGUF", version),
                  "convert the model again, to little-endian GGUF of version 3.");
    }
    const std::uint64_t tensors = in.count(), keys = in.count();
    if (std::max(tensors, keys) > most_entries)
      file.reject("it lists more than 2^20 tensors or keys", fetch_again);
    const auto add = [&](auto& map, const std::string& name, auto value) {
      if (!map.emplace(name, std::move(value)).second)
        file.reject(ir::in_quotes(name) + " is there twice", fetch_again);
    };
    for (std::uint64_t i = 0; i < keys; ++i) {
      const std::string key = in.string();
      if (std::optional<Value> value = in.value(in.word())) add(metadata, key, std::move(*value));
    }
    for (std::uint64_t i = 0; i < tensors; ++i) {
      const std::string name = in.string();
      add(entries, name, read_entry(file, in, name));
    }
    place(in.position());
  }

  /// Makes each offset count from the start of the file.
  void place(std::uint64_t header_bytes) {
    const auto given = metadata.find("general.alignment");
    const Scalar* number = given != metadata.end() ? std::get_if<Scalar>(&given->second) : nullptr;
    const std::uint64_t alignment = given == metadata.end()                      ? 32
                                    : number != nullptr && number->type() == u32 ? number->bits()
                                                                                 : 0;
    if (alignment == 0 || alignment % 8 != 0)
      file.reject("`general.alignment` is not a multiple of 8", fetch_again);
    const std::uint64_t start = (header_bytes + alignment - 1) / alignment * alignment;
    const std::uint64_t room = file.size() - std::min(start, file.size());
    for (auto& [name, entry] : entries) {
      if (entry.offset % alignment != 0)
        file.reject(fmt::format("the tensor {} is not aligned", ir::in_quotes(name)), fetch_again);
      if (entry.offset > room || entry.bytes > room - entry.offset)
        file.reject(
            fmt::format("the file is truncated: it ends before the tensor {} does", ir::in_quotes(name)),
            fetch_again);
      entry.offset += start;
    }
  }

  const Entry& at(std::string_view name, const GgufFile& owner) const {
    const auto found = entries.find(name);
    if (found == entries.end())
      throw Error(ErrorCode::unknown_name, "there is no tensor " + ir::in_quotes(name) + " in the file",
                  ir::suggest(name, owner.names()), {file.path()});
    if (found->second.format == nullptr)
      file.reject(fmt::format("the tensor {} has GGUF's type number {}, which kiln lacks",
                              ir::in_quotes(name), found->second.number),
                  "use a file in Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4_K, Q5_K, Q6_K or floats.");
    return found->second;
  }

  ir::InputFile file;
  std::map<std::string, Value, std::less<>> metadata;
  std::map<std::string, Entry, std::less<>> entries;
};

GgufFile::GgufFile(const std::string& path) : state_("GGUF file", std::make_shared<const State>(path)) {}

const std::map<std::string, GgufFile::Value, std::less<>>& GgufFile::metadata() const {
  return state_->metadata;
}

std::vector<std::string> GgufFile::names() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : state_->entries) names.push_back(name);
  return names;
}

bool GgufFile::contains(std::string_view name) const { return state_->entries.contains(name); }

std::string GgufFile::format(std::string_view name) const {
  return std::string(state_->at(name, *this).format->name);
}

Tensor GgufFile::read(std::string_view name) const {
  const Entry& entry = state_->at(name, *this);
  if (entry.bytes == 0) return {entry.format->type, entry.shape};
  const std::shared_ptr<void> memory = state_->file.map(entry.offset, entry.bytes);
  return Tensor::borrow(memory.get(), entry.format->type, entry.shape, memory);
}

}  // namespace kiln
