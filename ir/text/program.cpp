#include <kiln/program.h>

#include "ir/core/module.h"
#include "ir/support/access.h"
#include "ir/text/print.h"

namespace kiln {

const std::string& Program::name() const { return ir::module_of(*this).name; }

std::vector<ParamInfo> Program::params() const {
  std::vector<ParamInfo> params;
  for (const ir::Decl& decl : ir::module_of(*this).decls) {
    if (decl.kind != ir::DeclKind::param) continue;
    params.push_back(
        {decl.symbol->name, decl.symbol->type, decl.value ? as_constant(decl.value) : std::nullopt});
  }
  return params;
}

std::vector<BufferInfo> Program::buffers() const {
  std::vector<BufferInfo> buffers;
  for (const ir::SymbolRef& buffer : ir::module_of(*this).buffers()) {
    buffers.push_back({buffer->name, buffer->type, buffer->access, {}});
    for (const ir::Expr& dim : buffer->dims) buffers.back().dims.push_back(ir::print(dim));
  }
  return buffers;
}

std::vector<std::string> Program::constants() const {
  std::vector<std::string> names;
  for (const ir::SymbolRef& buffer : ir::module_of(*this).buffers()) {
    if (buffer->is_constant && buffer->access == BufferAccess::read) names.push_back(buffer->name);
  }
  return names;
}

std::string Program::to_text() const { return ir::print(ir::module_of(*this)); }

const ir::Module& ir::module_of(const Program& program) { return *detail::Access::module(program); }

Program ir::to_program(Module module) {
  return detail::Access::make<Program>(std::make_shared<const Module>(std::move(module)));
}

}  // namespace kiln
