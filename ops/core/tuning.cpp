#include "ops/core/tuning.h"

#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "ir/core/reject.h"
#include "ir/support/file.h"
#include "ops/core/shapes.h"
#include "ops/core/text.h"

namespace kiln {

using detail::TuningTable;

namespace {

constexpr int format_version = 1;

}  // namespace

std::map<std::string, std::string> detail::parse_config(std::string_view text) {
  std::map<std::string, std::string> settings;
  const std::string list = fmt::format("[{}]", text);
  const std::vector<std::string_view> items = *ops::split_list(list);
  for (const std::string_view item : items) {
    const std::size_t equals = item.find('=');
    if (equals != std::string_view::npos &&
        settings.emplace(ops::trim(item.substr(0, equals)), ops::trim(item.substr(equals + 1))).second)
      continue;
    throw Error(ErrorCode::invalid_argument, ir::in_quotes(text) + " is not a config",
                "write `name=value` for each name once, with commas between.");
  }
  return settings;
}

TuningTable TuningTable::read(const std::string& path) {
  constexpr std::uint64_t max_bytes = 16 << 20;
  constexpr const char* fix = "give a file that `ir-eval --tune` wrote, or name a new one to tune into.";
  const ir::InputFile file(path);
  if (file.size() > max_bytes) file.reject("it is larger than a tuning file may be, 16 MiB", fix);
  TuningTable table;
  try {
    const nlohmann::json json = nlohmann::json::parse(file.text(0, max_bytes));
    const auto version = json.at("format_version").get<std::int64_t>();
    if (version != format_version) {
      throw Error(ErrorCode::invalid_file,
                  fmt::format("its format_version is {}, and this kiln reads {}", version, format_version),
                  "use the kiln that wrote it, or tune again into a new file.");
    }
    for (const nlohmann::json& each : json.at("tunings").get_ref<const nlohmann::json::array_t&>()) {
      const Entry entry = {each.at("config").get<std::string>(), each.value("ms", 0.0),
                           each.value("untuned_ms", 0.0)};
      parse_config(entry.config);
      table.entries[{Target::named(each.at("target").get<std::string>()).to_string(),
                     each.at("problem").get<std::string>()}] = entry;
    }
  } catch (const nlohmann::json::exception& error) {
    const std::string_view reason = error.what();
    file.reject(fmt::format("it is not a tuning file: {}", reason.substr(reason.find(' ') + 1, 200)), fix);
  } catch (const Error& error) {
    file.reject(error.diagnostic().message, error.diagnostic().fix);
  }
  return table;
}

void TuningTable::write(const std::string& path) const {
  nlohmann::json list = nlohmann::json::array();
  for (const auto& [key, entry] : entries) {
    list.push_back({{"target", key.first},
                    {"problem", key.second},
                    {"config", entry.config},
                    {"ms", entry.ms},
                    {"untuned_ms", entry.untuned_ms}});
  }
  ir::OutputFile file(path);
  file.write(nlohmann::json{{"format_version", format_version}, {"tunings", list}}.dump(2) + "\n");
  file.commit();
}

Tuning TuningTable::share() const {
  Tuning tuning;
  if (!entries.empty() || observer) tuning.table_ = std::make_shared<const TuningTable>(*this);
  return tuning;
}

std::size_t TuningTable::choose(const Target& target, const std::string& problem,
                                const std::vector<std::string>& configs) const {
  const auto entry = entries.find({target.to_string(), problem});
  const auto chosen = entry == entries.end()
                          ? configs.end()
                          : std::ranges::find(configs, parse_config(entry->second.config), parse_config);
  if (observer) {
    std::vector<std::string> distinct;
    for (const std::string& config : configs) {
      if (std::ranges::count(distinct, config) == 0) distinct.push_back(config);
    }
    observer(problem, distinct, chosen != configs.end());
  }
  return chosen == configs.end() ? 0 : static_cast<std::size_t>(chosen - configs.begin());
}

Tuning Tuning::read(const std::string& path) { return TuningTable::read(path).share(); }

std::map<std::string, std::string> Tuning::constants(const std::string& program, const Target& target) const {
  if (!table_) return {};
  const auto entry = table_->entries.find({target.to_string(), TuningTable::problem_of_program(program)});
  return detail::parse_config(entry == table_->entries.end() ? "" : entry->second.config);
}

std::string ops::describe(const Target& target, DType type, const Dims& shape) {
  std::string dims;
  for (const Expr& dim : shape) dims += fmt::format("{}{}", dims.empty() ? "" : ",", assumed(target, dim));
  return fmt::format("{}[{}]", name_of(type), dims);
}

std::string ops::describe(const OpCall& call, std::string_view part, DType type, const Dims& shape) {
  return fmt::format("{} {} {}", TuningTable::op_id(call), part, describe(call.target(), type, shape));
}

}  // namespace kiln
