#pragma once

#include <functional>

#include "ir/runtime/binding.h"
#include "tests/support/checks.h"

namespace kiln::test {

/// A `size()` for each param that has no default, and random contents for each input.
inline Arguments arguments_for(const Program& program, const std::function<int()>& size,
                               std::uint64_t seed = 0) {
  ir::Module sized = ir::module_of(program);
  Arguments arguments;
  for (const ParamInfo& param : program.params()) {
    if (!param.default_value) arguments.push_back({param.name, Scalar(size()).cast(param.type)});
  }
  // With no buffer to be given, binding works out the sizes from the params alone.
  std::vector<ir::SymbolRef> inputs;
  for (ir::Decl& decl : sized.decls) {
    if (decl.kind != ir::DeclKind::buffer) continue;
    ir::Symbol buffer = *decl.symbol;
    if (buffer.access != BufferAccess::read && buffer.access != BufferAccess::read_write) continue;
    buffer.access = BufferAccess::scratch;
    inputs.push_back(decl.symbol = ir::make_symbol(std::move(buffer)));
  }
  std::erase_if(sized.decls, [](const ir::Decl& decl) { return decl.kind == ir::DeclKind::view; });
  const ir::Sizes sizes = ir::bind_arguments(sized, arguments).sizes;
  for (const ir::SymbolRef& input : inputs) {
    const Shape& shape = sizes.arrays.at(input.get()).dims;
    arguments.push_back({input->name, random_tensor(input->type, shape, seed + arguments.size())});
  }
  return arguments;
}

}  // namespace kiln::test
