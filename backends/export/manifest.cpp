// NAME.json: the header's facts, for other languages.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "backends/export/abi.h"
#include "backends/export/files.h"
#include "ir/launch/buffer_memory.h"
#include "ir/text/print.h"

namespace kiln::exporting {

namespace {

using Json = nlohmann::ordered_json;

/// Many readers of JSON round a number of more than 53 bits.
std::string hexadecimal(std::uint64_t bits) { return fmt::format("{:#x}", bits); }

Json to_json(Scalar value) { return {{"text", value.to_string()}, {"bits", hexadecimal(value.bits())}}; }

Json to_json(const Fact& fact) {
  if (const auto* number = std::get_if<std::uint64_t>(&fact.value)) return *number;
  if (const auto* list = std::get_if<Numbers>(&fact.value)) return *list;
  if (const auto* function = std::get_if<Function>(&fact.value)) return function->symbol;
  return nullptr;
}

/// One member to a line, and one element of its list to a line.
std::string to_text(const Json& manifest) {
  const auto line = [](const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  std::string text;
  for (const auto& [key, value] : manifest.items()) {
    text += fmt::format("{}\n  \"{}\": ", text.empty() ? "{" : ",", key);
    if (!value.is_array() || value.empty()) {
      text += line(value);
      continue;
    }
    for (const Json& element : value)
      text += (&element == &value.front() ? "[\n    " : ",\n    ") + line(element);
    text += "\n  ]";
  }
  return text + "\n}\n";
}

class ManifestWriter {
 public:
  ManifestWriter(const Part& part, const SymbolicPlan& symbolic)
      : part_(part), plan_(part.plan), symbolic_(symbolic) {}

  Json write(const std::string& name) const {
    Json json = {{"format_version", format_version},     {"name", name},
                 {"program", plan_.module().name},       {"backend", part_.backend},
                 {"code", name + "." + part_.extension}, {"features", part_.features}};
    if (!part_.processor.empty()) json["processor"] = part_.processor;
    if (part_.backend == "cpu") json["workspace_bytes"] = part_.workspace_bytes;
    const auto list = [&](const char* key, std::size_t count,
                          Json (ManifestWriter::*element)(std::size_t) const) {
      Json& elements = json[key] = Json::array();
      for (std::size_t i = 0; i < count; ++i) elements.push_back((this->*element)(i));
    };
    list("params", symbolic_.params.size(), &ManifestWriter::param);
    json["fixed"] = Json::object();
    for (const auto& [param, value] : symbolic_.fixed) json["fixed"][param] = to_json(value);
    list("buffers", plan_.buffers.size(), &ManifestWriter::buffer);
    json["scratch_bytes"] = of(symbolic_.scratch_bytes);
    list("kernels", plan_.kernels.size(), &ManifestWriter::kernel);
    list("steps", symbolic_.steps.size(), &ManifestWriter::step);
    list("checks", symbolic_.checks.size(), &ManifestWriter::check);
    list("messages", symbolic_.messages.size(), &ManifestWriter::message);
    list("values", symbolic_.formulas.values().size(), &ManifestWriter::value);
    return json;
  }

 private:
  std::size_t of(const ir::Expr& value) const { return symbolic_.formulas.position_of(value); }

  Json all_of(std::span<const ir::Expr> values) const {
    Json json = Json::array();
    for (const ir::Expr& each : values) json.push_back(of(each));
    return json;
  }

  Json param(std::size_t i) const {
    const ParamInfo& param = symbolic_.params[i];
    Json json = {{"name", param.name}, {"type", name_of(param.type)}};
    if (param.default_value) json["default"] = to_json(*param.default_value);
    return json;
  }

  Json buffer(std::size_t i) const {
    const ir::Symbol& buffer = *plan_.buffers[i];
    Json dims = Json::array();
    for (const ir::Expr& dim : buffer.dims) dims.push_back(ir::print(dim));
    return {{"name", buffer.name},
            {"type", name_of(buffer.type)},
            {"access", name_of(buffer.access)},
            {"dims", dims},
            {"alignment", alignments_[i]},
            {"bytes", of(symbolic_.buffers[i].bytes)},
            {"offset", of(symbolic_.buffers[i].offset)}};
  }

  Json kernel(std::size_t i) const {
    const ir::KernelPlan& kernel = plan_.kernels[i];
    Json uniforms = Json::array();
    for (const auto& [symbol, offset] : kernel.uniforms)
      uniforms.push_back({{"name", symbol->name},
                          {"type", name_of(symbol->type)},
                          {"offset", sizeof(ConstantsHeader) + offset}});
    Json json = {{"entry", part_.kernels[i].entry},
                 {"workgroup", kernel.workgroup},
                 {"buffer_count", kernel.buffers.size()},
                 {"constant_bytes", constant_bytes(kernel)},
                 {"uniforms", uniforms}};
    for (const Fact& fact : part_.kernels[i].facts) json[fact.name] = to_json(fact);
    return json;
  }

  Json step(std::size_t i) const {
    const SymbolicPlan::Step& step = symbolic_.steps[i];
    if (step.dispatch == nullptr) {
      return {{"kind", "fill"},
              {"name", plan_.buffers[step.buffer]->name},
              {"count", of(step.count)},
              {"buffer", step.buffer},
              {"pattern", hexadecimal(step.pattern)},
              {"pattern_bytes", step.pattern_bytes}};
    }
    return {{"kind", "dispatch"},
            {"name", step.dispatch->name},
            {"count", of(step.count)},
            {"kernel", step.dispatch->kernel},
            {"buffers", step.dispatch->buffers},
            {"groups", all_of(step.groups())},
            {"constants", all_of(step.constants)}};
  }

  Json check(std::size_t i) const {
    return {{"fails", of(symbolic_.checks[i].fails)}, {"code", symbolic_.checks[i].code}};
  }

  Json message(std::size_t i) const {
    const Diagnostic& each = symbolic_.messages[i];
    return {{"code", i + 1},
            {"error", name_of(each.code)},
            {"message", each.message},
            {"file", each.location.file},
            {"line", each.location.line},
            {"column", each.location.column},
            {"report", Error(each).what()}};
  }

  Json value(std::size_t i) const {
    const ir::Expr& value = symbolic_.formulas.values()[i];
    const std::string_view type = name_of(value->type);
    if (value->op == ir::Op::constant)
      return {{"type", type}, {"op", "constant"}, {"bits", hexadecimal(value->bits)}};
    if (value->op == ir::Op::ref) return {{"type", type}, {"op", "param"}, {"name", value->symbol->name}};
    return {{"type", type}, {"op", ir::info(value->op).name}, {"args", all_of(value->args)}};
  }

  const Part& part_;
  const ir::Plan& plan_;
  const SymbolicPlan& symbolic_;
  std::vector<std::size_t> alignments_ = buffer_alignments(plan_);
};

}  // namespace

std::string to_manifest(const std::string& name, const Part& part, const SymbolicPlan& symbolic) {
  return to_text(ManifestWriter(part, symbolic).write(name));
}

}  // namespace kiln::exporting
