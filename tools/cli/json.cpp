#include "tools/cli/json.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "ir/support/messages.h"
#include "ir/support/shape.h"
#include "tools/cli/text.h"

namespace kiln::cli {

namespace {

void add_location(JsonObject& object, const Location& location) {
  if (!location.file.empty()) object.add_string("file", location.file);
  if (location.line != 0) object.add("line", std::to_string(location.line));
  if (location.column != 0) object.add("column", std::to_string(location.column));
}

}  // namespace

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string json_strings(const std::vector<std::string>& texts) {
  std::vector<std::string> items;
  items.reserve(texts.size());
  for (const std::string& text : texts) items.push_back(json_string(text));
  return json_array(items);
}

std::string json_array(const std::vector<std::string>& items) { return "[" + join(items) + "]"; }

std::string to_json(Scalar value) {
  return std::isfinite(value.to_double()) ? value.to_string() : json_string(value.to_string());
}

std::string to_json(const Diagnostic& diagnostic) {
  JsonObject object;
  object.add_string("code", name_of(diagnostic.code));
  object.add_string("message", diagnostic.message).add_string("fix", diagnostic.fix);
  add_location(object, diagnostic.location);
  if (!diagnostic.context.empty()) object.add_string("context", diagnostic.context);
  std::vector<std::string> notes;
  for (const Note& note : diagnostic.notes) {
    JsonObject item;
    add_location(item.add_string("message", note.message), note.location);
    notes.push_back(item.text());
  }
  if (!notes.empty()) object.add("notes", json_array(notes));
  return object.text();
}

std::string to_json(const Tensor& tensor, bool with_data) {
  JsonObject object;
  object.add_string("dtype", name_of(tensor.dtype())).add("shape", ir::format_shape(tensor.shape()));
  if (!with_data) return object.text();
  std::string data = "[";
  for (std::size_t i = 0, count = tensor.size(); i < count; ++i) {
    data.append(i == 0 ? "" : ", ").append(to_json(tensor.get(i)));
  }
  return object.add("data", data.append("]")).text();
}

JsonObject& JsonObject::add(std::string_view key, std::string_view json) {
  members_.append(members_.empty() ? "" : ", ").append(json_string(key)).append(": ").append(json);
  return *this;
}

}  // namespace kiln::cli
