#include <algorithm>

#include <fmt/core.h>

#include "ir/eval/arithmetic.h"
#include "ir/support/messages.h"
#include "passes/passes.h"

namespace kiln::passes {

using namespace ir;

namespace {

Decl& param_named(Module& module, const std::string& name) {
  std::vector<std::string> names;
  for (Decl& decl : module.decls) {
    if (decl.kind != DeclKind::param) continue;
    if (decl.symbol->name == name) return decl;
    names.push_back(decl.symbol->name);
  }
  throw Error(ErrorCode::unknown_name,
              fmt::format("program `{}` has no param `{}` to fix", module.name, name), suggest(name, names));
}

}  // namespace

Module fix_params(const Module& module, const std::map<std::string, Scalar>& values) {
  Module result = module;
  for (const auto& [name, value] : values) {
    Decl& param = param_named(result, name);
    const std::string_view type = name_of(param.symbol->type);
    const std::optional<Scalar> fitted = fit(value, param.symbol->type);
    if (!fitted) {
      throw Error(ErrorCode::invalid_argument,
                  fmt::format("{} does not fit param `{}`, which is {}", value.to_string(), name, type),
                  fmt::format("give a value that {} can hold.", type), module.locate(param.where));
    }
    param.kind = DeclKind::let;
    param.value = constant(*fitted, param.where);
  }
  return result;
}

}  // namespace kiln::passes
