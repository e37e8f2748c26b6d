#include "tools/cli/request.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <set>

#include <fmt/core.h>

#include "ir/core/module.h"
#include "ir/launch/constants.h"
#include "ir/support/file.h"
#include "ir/support/messages.h"
#include "ir/text/parse.h"
#include "ops/core/shapes.h"
#include "tools/cli/fixing.h"
#include "tools/cli/text.h"
#include "tools/cli/tuning_inputs.h"

namespace kiln::cli {

namespace {

/// Stops soon after the limit on text, and leaves the complaint to the parser.
std::string read_source(const std::string& path) {
  ir::Descriptor file;
  file.reset(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) ir::io_error("read", path, errno);
  std::string text;
  std::array<char, std::size_t{1} << 16> block = {};
  while (text.size() <= ir::limits::text_bytes) {
    const ssize_t count = read(file.get(), block.data(), block.size());
    if (count == 0) break;
    if (count < 0 && errno != EINTR) ir::io_error("read", path, errno);
    if (count > 0) text.append(block.data(), static_cast<std::size_t>(count));
  }
  return text;
}

/// An op wins over a file of the same name, which can be written `./name`.
std::optional<OpDef> op_named(const std::string& word) {
  if (word == "-" || word.find_first_of("./") != std::string::npos) return std::nullopt;
  const Registry registry = Registry::builtin();
  std::error_code ignored;
  if (!registry.contains(word) && std::filesystem::is_regular_file(word, ignored)) return std::nullopt;
  return registry.at(word);
}

OpInputs::mapped_type input_value(const Setting& setting, DType list_type) {
  if (is_tensor_type(setting.value)) return TensorSpec::parse(setting.value);
  return tensor_value(setting, list_type);
}

bool is_given_by_caller(const ir::Decl& decl) {
  if (decl.kind == ir::DeclKind::param) return true;
  if (!decl.symbol || !decl.symbol->is_array()) return false;
  return decl.symbol->access == BufferAccess::read || decl.symbol->access == BufferAccess::read_write;
}

[[noreturn]] void unknown_setting(const Setting& setting, const std::string& what,
                                  const std::vector<std::string>& names) {
  throw Error(ErrorCode::unknown_name, fmt::format("{} `{}`", what, setting.name),
              ir::suggest(setting.name, names));
}

}  // namespace

std::vector<Option> request_options() {
  return {{"--inputs", "FILE",
           "Bind tensors by name from a safetensors file, ignoring the rest. NAME=VALUE wins."},
          {"--fixture", "", "Start from the op's first test inputs and attributes."},
          {"--constant", "NAME",
           "An input that will not change between launches: what depends only on such inputs runs once. May "
           "be repeated."},
          {"--target", "TARGET",
           "What to tile an op for: cpu, vulkan, cuda or a card such as h100, with any changes, as in "
           "cuda,sm=89,cores=58. "
           "Default: the back end's own."},
          {"--invariant", "",
           "Add in one order, for the same bits with any batch, processor or CUDA card. Implies --exact."},
          {"--tuning", "FILE", "Use the tilings and consts that `ir-eval --tune` has recorded there."}};
}

Request::Request(const CommandLine& line)
    : constant_(line.values("--constant")), invariant_(line.has("--invariant")) {
  if (line.words.empty()) {
    usage_error("no program is given",
                "name a .kir file, or an op from `ir-ops list`; `--help` has examples.");
  }
  const std::vector<Setting> settings = parse_settings({line.words.begin() + 1, line.words.end()});
  if (line.has("--target")) Target::named(target_ = line.value("--target"));
  if (line.has("--tuning")) tuning_ = detail::TuningTable::read(tuning_path_ = line.value("--tuning"));
  if (line.has("--tune")) tuning_ = tuning_to_extend(line.value("--tune"));
  for (const std::string& path : line.values("--inputs")) files_.emplace_back(path);
  op_ = op_named(line.words[0]);
  if (op_) {
    read_op(*op_, settings, line.has("--fixture"));
  } else if (line.has("--fixture")) {
    usage_error("only an op has fixtures", "give the program's inputs as NAME=VALUE, or with `--inputs`.");
  } else {
    read_text(line.words[0], settings, line.has("--tune"));
  }
  if (line.has("--tune") || line.has("--memory-report") || line.has("--profile")) fill_types(inputs_);
}

std::optional<Tensor> Request::stored(const std::string& name) const {
  for (std::size_t i = files_.size(); i-- > 0;) {
    if (files_[i].contains(name)) return files_[i].read(name);
  }
  return std::nullopt;
}

void Request::read_op(const OpDef& op, const std::vector<Setting>& settings, bool use_fixture) {
  if (use_fixture) {
    if (op.fixtures.empty())
      usage_error("op `" + op.id + "` has no fixture", "give its inputs as NAME=VALUE.");
    inputs_ = to_inputs(op.fixtures[0].inputs);
    attributes_ = op.fixtures[0].attributes;
  }
  std::vector<std::string> names;
  names.reserve(op.inputs.size() + op.attributes.size());
  for (const InputInfo& input : op.inputs) names.push_back(input.name);
  for (const AttributeInfo& attribute : op.attributes) names.push_back(attribute.name);
  for (const Setting& setting : settings) {
    if (std::ranges::count(names, setting.name) == 0) {
      unknown_setting(setting, "op `" + op.id + "` has no input or attribute", names);
    }
    if (std::ranges::count(op.attributes, setting.name, &AttributeInfo::name) > 0) {
      attributes_.set(setting.name, Attribute::parse(setting.value));
    }
  }
  for (const InputInfo& input : op.inputs) {
    if (const auto setting = std::ranges::find(settings, input.name, &Setting::name);
        setting != settings.end()) {
      inputs_.insert_or_assign(input.name, input_value(*setting, input.list_type));
    } else if (const std::optional<Tensor> tensor = stored(input.name)) {
      inputs_.insert_or_assign(input.name, *tensor);
    }
  }
  // Beside an f64, bare numbers keep all their digits.
  const auto is_f64 = [](const auto& input) {
    const Tensor* tensor = std::get_if<Tensor>(&input.second);
    return (tensor != nullptr ? tensor->dtype() : std::get<TensorSpec>(input.second).dtype) == f64;
  };
  if (std::ranges::none_of(inputs_, is_f64)) return;
  for (const InputInfo& input : op.inputs) {
    const auto setting = std::ranges::find(settings, input.name, &Setting::name);
    if (setting != settings.end() && input.list_type == f32 && !is_f64(*inputs_.find(input.name)))
      inputs_.insert_or_assign(input.name, input_value(*setting, f64));
  }
}

void Request::read_text(const std::string& path, std::vector<Setting> settings, bool tunes) {
  text_ = read_source(path);
  ParseOptions& options =
      parse_options_ = {.file_name = path == "-" ? "<stdin>" : path, .allow_imports = true};
  std::vector<std::string> names =
      settings.empty() ? std::vector<std::string>() : ir::overridable_names(text_, options);
  if (tunes) configs_ = take_listed_values(settings, names);
  for (const Setting& setting : settings) {
    if (std::ranges::count(names, setting.name) > 0) options.overrides.emplace(setting.name, setting.value);
  }
  text_program_ = ir::with_constants(parse(text_, options), constant_);
  const ir::Module& module = ir::module_of(*text_program_);
  for (const ir::Decl& decl : module.decls) {
    if (is_given_by_caller(decl)) names.push_back(decl.symbol->name);
  }
  for (const Setting& setting : settings) {
    if (options.overrides.contains(setting.name)) continue;
    if (module.find(setting.name) == nullptr) {
      unknown_setting(setting, "program `" + module.name + "` has no buffer, param, const or type", names);
    }
    read_setting(setting);
  }
  for (const ir::Decl& decl : module.decls) {
    if (!is_given_by_caller(decl)) continue;
    const std::string& name = decl.symbol->name;
    if (decl.kind == ir::DeclKind::view || inputs_.contains(name) || params_.contains(name)) continue;
    const std::optional<Tensor> tensor = stored(name);
    if (tensor && decl.kind == ir::DeclKind::buffer) inputs_.emplace(name, *tensor);
    if (tensor && decl.kind == ir::DeclKind::param && tensor->size() == 1)
      params_.emplace(name, tensor->get(0));
  }
}

void Request::read_setting(const Setting& setting) {
  const ir::Module& module = ir::module_of(*text_program_);
  const ir::Decl& decl = *module.find(setting.name);
  const DType type = decl.symbol->type;
  if (decl.kind == ir::DeclKind::let) {
    throw Error(ErrorCode::invalid_argument, "`" + setting.name + "` is computed by the program",
                "leave it out, or declare it a `param`.", module.locate(decl.where));
  }
  if (dtype_named(setting.value) == type) return;  // Its bare type says nothing new.
  if (decl.kind == ir::DeclKind::param) {
    params_.emplace(setting.name, scalar_value(setting, type));
  } else {
    inputs_.emplace(setting.name, input_value(setting, type));
  }
}

Target Request::target_for(const Target& own) const {
  return ops::with_invariance(target_.empty() || target_ == own.name() ? own : Target::named(target_),
                              invariant_);
}

OpProgram Request::tuned_op(const Target& target, const detail::TuningTable& tuning) const {
  return {*op_, inputs_, attributes_, {.target = target, .tuning = tuning.share(), .constant = constant_}};
}

Program Request::tuned_text(const Target& target, const detail::TuningTable& tuning) const {
  ParseOptions options = parse_options_;
  std::map<std::string, std::string> constants = tuning.share().constants(text_program_->name(), target);
  if (tuning.observer)
    tuning.observer(detail::TuningTable::problem_of_program(text_program_->name()), configs_,
                    !constants.empty());
  if (constants.empty()) return *text_program_;
  options.overrides.merge(constants);  // Those on the command line win.
  return ir::with_constants(parse(text_, options), constant_);
}

const detail::TuningTable& Request::reporting_tuning(const Target& own) const {
  if (tuning_path_.empty()) return tuning_;
  const Target target = target_for(own);
  bool is_used = false;
  detail::TuningTable watched = tuning_;
  watched.observer = [&](const std::string&, const std::vector<std::string>&, bool is_tuned) {
    is_used |= is_tuned;
  };
  op_ ? void(tuned_op(target, watched)) : void(tuned_text(target, watched));
  if (is_used) return tuning_;
  std::set<std::string> others;
  for (const auto& [key, entry] : tuning_.entries) {
    if (key.first != target.to_string()) others.insert(key.first);
  }
  print_aside(fmt::format(
      "warning: `{}` has no tiling to use for this program and these sizes on {}\nFix: tune it with `ir-eval "
      "--tune`{}{}.\n",
      tuning_path_, target.to_string(), others.empty() ? "" : ", or give the `--target` that was tuned: ",
      join({others.begin(), others.end()}, " or ")));
  return tuning_;
}

Call Request::call(const Target& own, const detail::TuningTable& tuning) const {
  if (op_) {
    const OpProgram built = tuned_op(target_for(own), tuning);
    return {built.program(), built.arguments(inputs_)};
  }
  Arguments arguments;
  for (const auto& [name, value] : params_) arguments.push_back({name, value});
  for (const auto& [name, value] : inputs_) {
    if (!std::holds_alternative<Tensor>(value)) needs_values(name);
    arguments.push_back({name, std::get<Tensor>(value)});
  }
  return {tuned_text(target_for(own), tuning), std::move(arguments)};
}

Specialization Request::specialization(const Target& own) const {
  const detail::TuningTable& tuning = reporting_tuning(own);
  if (op_) return {tuned_op(target_for(own), tuning).program(), {}};
  const Program program = tuned_text(target_for(own), tuning);
  return {program, params_fixed_by(ir::module_of(program), params_, inputs_)};
}

}  // namespace kiln::cli
