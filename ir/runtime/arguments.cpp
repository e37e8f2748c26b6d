#include <kiln/arguments.h>

#include <algorithm>

#include <kiln/error.h>

#include "ir/support/messages.h"

namespace kiln {

TensorMap::TensorMap(std::initializer_list<Entry> entries) {
  for (const auto& [name, tensor] : entries) set(name, tensor);
}

void TensorMap::set(std::string name, Tensor tensor) {
  const auto [place, added] = positions_.try_emplace(name, entries_.size());
  if (added) {
    entries_.emplace_back(std::move(name), std::move(tensor));
  } else {
    entries_[place->second].second = std::move(tensor);
  }
}

const Tensor& TensorMap::operator[](std::string_view name) const& {
  if (const auto place = positions_.find(name); place != positions_.end()) {
    return entries_[place->second].second;
  }
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const Entry& entry : entries_) names.push_back(entry.first);
  throw Error(ErrorCode::unknown_name, "there is no tensor `" + std::string(name) + "`",
              ir::suggest(name, names));
}

bool TensorMap::contains(std::string_view name) const { return positions_.contains(name); }

TensorMap::operator Arguments() const {
  Arguments arguments;
  arguments.reserve(entries_.size());
  for (const auto& [name, tensor] : entries_) arguments.push_back({name, tensor});
  return arguments;
}

}  // namespace kiln
