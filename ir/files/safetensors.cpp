// The safetensors format: the header's length in 8 bytes, the header as JSON, then every tensor's elements,
// with no gap between them.

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/files.h>
#include <nlohmann/json.hpp>

#include "ir/core/reject.h"
#include "ir/files/formats.h"
#include "ir/runtime/layout.h"
#include "ir/support/file.h"
#include "ir/support/messages.h"

namespace kiln {

namespace {

using Json = nlohmann::json;

constexpr std::uint64_t length_bytes = 8;
constexpr std::uint64_t longest_header = 100'000'000;  // The format's own limit.
constexpr std::size_t highest_rank = 64;               // NumPy's and PyTorch's.
constexpr std::string_view metadata_key = "__metadata__";
constexpr const char* save_again = "save the file again with the safetensors library, or copy all of it.";
constexpr const char* fetch_again =
    "fetch `model.safetensors.index.json` and all its shards again, into one folder.";

/// In the order of DType.
constexpr std::array<std::string_view, 13> type_names = {"BOOL", "I8",  "U8",  "I16",  "U16", "I32", "U32",
                                                         "I64",  "U64", "F16", "BF16", "F32", "F64"};

std::optional<DType> type_named(std::string_view name) {
  const auto found = std::ranges::find(type_names, name);
  return found == type_names.end() ? std::nullopt
                                   : std::optional(static_cast<DType>(found - type_names.begin()));
}

struct Entry {
  std::string name;
  std::string type;
  Shape shape;
  std::uint64_t begin = 0;  ///< Bytes after the header.
  std::uint64_t end = 0;
};

std::string read_header(const ir::InputFile& file) {
  const std::string start = file.text(0, length_bytes + 1);
  if (start.empty()) file.reject("the file is empty", save_again);
  if (start.size() <= length_bytes) file.reject("the file is truncated: it has no header", save_again);
  const std::uint64_t length = ir::from_little_endian(start.substr(0, length_bytes));
  if (length > longest_header) {
    ir::reject_known_format(file);
    file.reject(fmt::format("this is not a safetensors file: its header would be {} bytes", length),
                save_again);
  }
  if (length > file.size() - length_bytes) {
    file.reject("the file is truncated: it ends inside its header", save_again);
  }
  return file.text(length_bytes, length);
}

void check_size(const ir::InputFile& file, const Entry& entry) {
  const std::optional<std::uint64_t> count = ir::count_elements(entry.shape);
  if (!count)
    file.reject(fmt::format("the size of tensor {} overflows", ir::in_quotes(entry.name)), save_again);
  const std::optional<DType> known = type_named(entry.type);
  if (!known || *count * size_of(*known) == entry.end - entry.begin) return;
  file.reject(
      fmt::format("tensor {} is {}, which takes {} bytes, but its offsets span {}", ir::in_quotes(entry.name),
                  ir::format_type(*known, entry.shape), *count * size_of(*known), entry.end - entry.begin),
      save_again);
}

/// Takes the tensors from the header as it is parsed. A tree of the JSON could take 30 times its size.
class HeaderReader final : public Json::json_sax_t {
 public:
  explicit HeaderReader(const ir::InputFile& file) : file_(file) {}

  /// In the order of their data.
  std::vector<Entry> read(const std::string& header) {
    Json::sax_parse(header, this);
    std::ranges::sort(entries_, {}, [](const Entry& e) { return std::tie(e.begin, e.end, e.name); });
    return std::move(entries_);
  }

  bool null() override { return other_value(); }
  bool boolean(bool /*value*/) override { return other_value(); }
  bool number_integer(std::int64_t /*value*/) override { return other_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return other_value(); }
  bool binary(Json::binary_t& /*value*/) override { return other_value(); }

  bool number_unsigned(std::uint64_t value) override {
    std::optional<Shape>* list = list_at(in_list);
    if (list == nullptr) return other_value();
    if (!std::in_range<std::int64_t>(value) || (*list)->size() == highest_rank) bad_entry();
    (*list)->push_back(static_cast<std::int64_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (depth_ != in_entry || field_ != "dtype") return other_value();
    type_ = std::move(value);
    return true;
  }

  bool key(std::string& text) override {
    if (depth_ == in_header) {
      name_ = std::move(text);
      field_.clear();
      type_.reset();
      shape_.reset();
      offsets_.reset();
    } else if (depth_ == in_entry && name_ != metadata_key) {
      field_ = std::move(text);
    }
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    if (depth_++ > in_header) other_value();
    return true;
  }

  bool end_object() override {
    if (--depth_ == in_header && name_ != metadata_key) add_entry();
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    if (std::optional<Shape>* list = list_at(in_entry)) {
      list->emplace();
    } else {
      other_value();
    }
    ++depth_;
    return true;
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& /*why*/) override {
    bad_header();
  }

 private:
  // Depths.
  static constexpr std::size_t in_header = 1;
  static constexpr std::size_t in_entry = 2;
  static constexpr std::size_t in_list = 3;

  [[noreturn]] void bad_header() const {
    file_.reject("the safetensors header is not a JSON object of tensors", save_again);
  }

  [[noreturn]] void bad_entry() const {
    file_.reject(
        fmt::format("tensor {} lacks a valid `dtype`, `shape` or `data_offsets`", ir::in_quotes(name_)),
        save_again);
  }

  /// The list that the present field is, if it is one and the parser is at `depth`.
  std::optional<Shape>* list_at(std::size_t depth) {
    if (depth_ != depth) return nullptr;
    return field_ == "shape" ? &shape_ : field_ == "data_offsets" ? &offsets_ : nullptr;
  }

  /// Anything may stand in the metadata, and in a field that the format does not have.
  bool other_value() const {
    if (depth_ == 0) bad_header();
    if (name_ == metadata_key) return true;
    if (depth_ == in_header || field_ == "dtype" || field_ == "shape" || field_ == "data_offsets")
      bad_entry();
    return true;
  }

  void add_entry() {
    if (!type_ || !shape_ || !offsets_ || offsets_->size() != 2 || offsets_->front() > offsets_->back()) {
      bad_entry();
    }
    entries_.push_back({name_, *type_, *shape_, static_cast<std::uint64_t>(offsets_->front()),
                        static_cast<std::uint64_t>(offsets_->back())});
    check_size(file_, entries_.back());
  }

  const ir::InputFile& file_;
  std::vector<Entry> entries_;
  std::size_t depth_ = 0;
  // Of the entry being read.
  std::string name_;
  std::string field_;
  std::optional<std::string> type_;
  std::optional<Shape> shape_;
  std::optional<Shape> offsets_;
};

void check_offsets(const ir::InputFile& file, const std::vector<Entry>& entries, std::uint64_t data_bytes) {
  const Entry* previous = nullptr;
  std::uint64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.end > data_bytes) {
      file.reject(fmt::format("the file is truncated: tensor `{}` ends {} bytes after it", entry.name,
                              entry.end - data_bytes),
                  save_again);
    }
    if (entry.begin == entry.end) continue;
    if (previous != nullptr && entry.begin < end) {
      file.reject(fmt::format("tensors `{}` and `{}` overlap", previous->name, entry.name), save_again);
    }
    if (entry.begin > end) {
      file.reject(fmt::format("no tensor owns the {} bytes before `{}`", entry.begin - end, entry.name),
                  save_again);
    }
    previous = &entry;
    end = entry.end;
  }
  if (end < data_bytes) {
    file.reject(fmt::format("the file is {} bytes longer than its header says", data_bytes - end),
                save_again);
  }
}

/// Padded so that the data starts on a multiple of 8.
std::string header_of(const std::vector<TensorMap::Entry>& tensors) {
  Json json = Json::object();
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    if (name == metadata_key) {
      throw Error(ErrorCode::invalid_argument, "safetensors reserves the name `__metadata__`",
                  "rename the tensor.");
    }
    const std::uint64_t end = offset + tensor.size() * size_of(tensor.dtype());
    json[name]["dtype"] = type_names.at(static_cast<std::size_t>(tensor.dtype()));
    json[name]["shape"] = tensor.shape();
    json[name]["data_offsets"] = Json::array({offset, end});
    offset = end;
  }
  try {
    std::string header = json.dump();
    return header.append((8 - header.size() % 8) % 8, ' ');
  } catch (const Json::type_error&) {
    throw Error(ErrorCode::invalid_argument, "a tensor's name is not UTF-8", "rename the tensor.");
  }
}

struct Shard {
  explicit Shard(const std::string& path) : file(path) {
    const std::string header = read_header(file);
    data_start = length_bytes + header.size();
    entries = HeaderReader(file).read(header);
    for (const Entry& entry : entries) {
      if (by_name.emplace(entry.name, &entry).second) continue;
      file.reject(fmt::format("the header has tensor {} twice", ir::in_quotes(entry.name)), save_again);
    }
    check_offsets(file, entries, file.size() - data_start);
  }

  ir::InputFile file;
  std::uint64_t data_start = 0;
  std::vector<Entry> entries;
  std::map<std::string_view, const Entry*> by_name;
};

/// From each tensor's name to that of the file that holds it.
std::map<std::string, std::string> read_index(const ir::InputFile& index) try {
  if (index.size() > longest_header)
    index.reject("this is too large for the index of a sharded checkpoint", fetch_again);
  const auto near_top = [](int depth, Json::parse_event_t, Json&) { return depth <= 2; };
  return Json::parse(index.text(0, index.size()), near_top).at("weight_map");
} catch (const Json::exception&) {
  ir::reject_known_format(index);
  index.reject(
      "this is not the index of a sharded checkpoint: JSON with a `weight_map` from tensors to files",
      fetch_again);
}

}  // namespace

struct SafetensorsFile::State {
  explicit State(const std::string& given) : path(given) {
    if (!path.ends_with(".json") || ir::InputFile(path).text(length_bytes - 1, 1) == std::string(1, '\0')) {
      const Shard& only = shards.try_emplace(path, path).first->second;
      for (const Entry& entry : only.entries) homes.emplace(entry.name, &only);
      return;
    }
    const ir::InputFile index(path);
    for (const auto& [tensor, name] : read_index(index)) {
      const std::filesystem::path file(name);
      if (file.is_absolute() || std::ranges::count(file, "..") > 0)
        index.reject(fmt::format("the shard {} is outside the index's folder", ir::in_quotes(name)),
                     fetch_again);
      const Shard& shard =
          shards.try_emplace(name, std::filesystem::path(path).replace_filename(file)).first->second;
      if (!shard.by_name.contains(tensor))
        index.reject(fmt::format("the shard {} lacks tensor {}", ir::in_quotes(name), ir::in_quotes(tensor)),
                     fetch_again);
      homes.emplace(tensor, &shard);
    }
  }

  Tensor load(std::string_view name, const SafetensorsFile& file, bool in_place) const {
    if (!homes.contains(name)) {
      throw Error(ErrorCode::unknown_name, fmt::format("there is no tensor `{}` in the file", name),
                  ir::suggest(name, file.names()), {path});
    }
    const Shard& shard = *homes.find(name)->second;
    const Entry& entry = *shard.by_name.at(name);
    const std::optional<DType> type = type_named(entry.type);
    if (!type) {
      shard.file.reject(fmt::format("tensor `{}` is {}, which kiln has no type for", name, entry.type),
                        "convert it to a type such as F32, or save its raw bytes as U8.");
    }
    const std::uint64_t offset = shard.data_start + entry.begin;
    if (in_place && entry.end > entry.begin && offset % size_of(*type) == 0) {
      const std::shared_ptr<void> memory = shard.file.map(offset, entry.end - entry.begin);
      return Tensor::borrow(memory.get(), *type, entry.shape, memory);
    }
    Tensor tensor(*type, entry.shape);
    shard.file.read(offset, tensor.bytes());
    return tensor;
  }

  std::string path;
  std::map<std::string, Shard> shards;
  std::map<std::string, const Shard*, std::less<>> homes;  ///< By tensor.
};

SafetensorsFile::SafetensorsFile(const std::string& path)
    : state_("safetensors file", std::make_shared<const State>(path)) {}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> names;
  for (const auto& [file, shard] : state_->shards) {
    for (const Entry& entry : shard.entries) {
      if (contains(entry.name) && state_->homes.at(entry.name) == &shard) names.push_back(entry.name);
    }
  }
  return names;
}

bool SafetensorsFile::contains(std::string_view name) const { return state_->homes.contains(name); }

Tensor SafetensorsFile::read(std::string_view name) const { return state_->load(name, *this, false); }

Tensor SafetensorsFile::map(std::string_view name) const { return state_->load(name, *this, true); }

TensorMap read_safetensors(const std::string& path) {
  const SafetensorsFile file(path);
  TensorMap tensors;
  for (const std::string& name : file.names()) tensors.set(name, file.read(name));
  return tensors;
}

void write_safetensors(const std::string& path, const TensorMap& tensors) {
  // The widest types go first, so that every tensor is aligned for a reader that maps the file.
  std::vector<TensorMap::Entry> ordered;
  for (const std::size_t width : {8U, 4U, 2U, 1U}) {
    for (const TensorMap::Entry& entry : tensors) {
      if (size_of(entry.second.dtype()) == width) ordered.push_back(entry);
    }
  }
  const std::string header = header_of(ordered);
  ir::OutputFile file(path);
  file.write(ir::to_little_endian(header.size(), length_bytes) + header);
  for (const auto& [name, tensor] : ordered) {
    const Tensor dense = ir::dense_on_host(tensor);
    file.write(dense.bytes());
  }
  file.commit();
}

}  // namespace kiln
