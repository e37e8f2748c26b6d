#include "reference/buffers.h"

#include <algorithm>
#include <cstring>

#include "reference/faults.h"

namespace kiln::reference {

namespace {

void fill(const Tensor& tensor, Scalar value) {
  const std::uint64_t bits = value.bits();
  if (bits == 0) return;
  const std::span<std::byte> bytes = tensor.bytes();
  const std::size_t size = size_of(value.type());
  for (std::size_t at = 0; at < bytes.size(); at += size) std::memcpy(&bytes[at], &bits, size);
}

Buffer make_buffer(const ir::Decl& decl, const ir::Geometry& geometry, const std::optional<Tensor>& given) {
  const ir::Symbol& symbol = *decl.symbol;
  if (symbol.access == BufferAccess::read) return {*given, true};
  const bool is_input = symbol.access == BufferAccess::read_write;
  Buffer buffer{is_input ? given->to_host() : Tensor(symbol.type, geometry.dims), is_input || decl.value};
  if (decl.value) fill(buffer.tensor, *ir::as_constant(decl.value));
  buffer.shadow.resize(geometry.elements);
  return buffer;
}

}  // namespace

Buffers make_buffers(const ir::Module& module, const ir::Binding& binding) {
  Buffers buffers;
  for (const ir::Decl& decl : module.decls) {
    if (decl.kind != ir::DeclKind::buffer) continue;
    const ir::Symbol* symbol = decl.symbol.get();
    buffers.emplace(symbol,
                    make_buffer(decl, binding.sizes.arrays.at(symbol), binding.tensors.at(buffers.size())));
  }
  return buffers;
}

void check_outputs(const ir::Module& module, const Buffers& buffers) {
  const auto unwritten = [](std::uint64_t word) { return !Shadow(word).is_written(); };
  for (const ir::SymbolRef& symbol : module.buffers()) {
    const Buffer& buffer = buffers.at(symbol.get());
    if (symbol->access != BufferAccess::write || buffer.starts_written) continue;
    const auto first = std::ranges::find_if(buffer.shadow, unwritten);
    if (first == buffer.shadow.end()) continue;
    throw Error(unwritten_output(
        module, *symbol, buffer.tensor.shape(), static_cast<std::uint64_t>(first - buffer.shadow.begin()),
        static_cast<std::uint64_t>(std::ranges::count_if(buffer.shadow, unwritten))));
  }
}

}  // namespace kiln::reference
