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
  if (symbol.access == BufferAccess::read) return {*given, std::nullopt, given->size()};
  const bool is_input = symbol.access == BufferAccess::read_write;
  const Tensor tensor = is_input ? given->to_host() : Tensor(symbol.type, geometry.dims);
  if (decl.value) fill(tensor, *ir::as_constant(decl.value));
  return {tensor, Tensor(u64, {static_cast<std::int64_t>(tensor.size())}),
          is_input || decl.value ? tensor.size() : 0};
}

bool is_unwritten(std::uint64_t word) { return !Shadow(word).is_written(); }

}  // namespace

void Buffer::count_written() {
  if (is_complete()) return;
  const std::span<const std::uint64_t> rest = shadow->data<std::uint64_t>().subspan(written);
  written += static_cast<std::uint64_t>(std::ranges::find_if(rest, is_unwritten) - rest.begin());
}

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

void check_outputs(const ir::Module& module, Buffers& buffers) {
  for (const ir::SymbolRef& symbol : module.buffers()) {
    if (symbol->access != BufferAccess::write) continue;
    Buffer& buffer = buffers.at(symbol.get());
    buffer.count_written();
    if (buffer.is_complete()) continue;
    const auto gaps = std::ranges::count_if(buffer.shadow->data<std::uint64_t>(), is_unwritten);
    throw Error(unwritten_output(module, *symbol, buffer.tensor.shape(), buffer.written,
                                 static_cast<std::uint64_t>(gaps)));
  }
}

}  // namespace kiln::reference
