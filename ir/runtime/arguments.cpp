#include <kiln/arguments.h>

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <kiln/error.h>

#include "ir/core/module.h"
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

Arguments arguments_for(const Program& program, const TensorMap& available, Arguments given) {
  const ir::Module& module = ir::module_of(program);
  std::set<const ir::Symbol*> settled;
  for (const Argument& argument : given) {
    const ir::Decl* decl = module.find(argument.name);
    if (decl == nullptr) return given;  // Binding reports the name, which may be that of a missing buffer.
    settled.insert(&decl->symbol->root());
  }
  for (const ir::SymbolRef& buffer : module.buffers()) {
    const bool is_input = buffer->access == BufferAccess::read || buffer->access == BufferAccess::read_write;
    if (!is_input || settled.contains(buffer.get())) continue;
    if (available.contains(buffer->name)) {
      given.push_back({buffer->name, available[buffer->name]});
      continue;
    }
    std::vector<std::string> spare;
    for (const auto& [name, tensor] : available) {
      if (module.find(name) == nullptr) spare.push_back(name);
    }
    const std::string best = ir::nearest(buffer->name, spare);
    throw Error(
        ErrorCode::missing_argument,
        fmt::format("buffer `{}` of program `{}` is neither given nor available", buffer->name, module.name),
        best.empty() ? fmt::format("give a tensor for `{}`.", buffer->name)
                     : fmt::format("did you mean `{}`?", best),
        module.locate(buffer->where));
  }
  return given;
}

}  // namespace kiln
