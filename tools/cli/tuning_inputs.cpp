#include "tools/cli/tuning_inputs.h"

#include <algorithm>
#include <filesystem>
#include <random>

#include <fmt/core.h>

#include "ir/support/file.h"
#include "ops/core/text.h"
#include "tools/cli/command_line.h"

namespace kiln::cli {

detail::TuningTable tuning_to_extend(const std::string& path) {
  std::error_code error;
  if (std::filesystem::exists(path, error) && !std::filesystem::is_regular_file(path, error))
    usage_error(fmt::format("`{}` is not a file", path), "name a file to tune into, such as `tuning.json`.");
  const ir::OutputFile trial(path);
  const bool is_new = std::filesystem::file_size(path, error) == 0 || error;
  return is_new ? detail::TuningTable() : detail::TuningTable::read(path);
}

std::vector<std::string> take_listed_values(std::vector<Setting>& settings,
                                            const std::vector<std::string>& names) {
  constexpr std::size_t max_configs = 4096;
  std::vector<std::string> configs = {""};
  const auto taken = std::erase_if(settings, [&](const Setting& setting) {
    const std::string& value = setting.value;
    const std::string list =
        value.find(',') != std::string::npos && !value.starts_with('[') ? "[" + value + "]" : value;
    const auto values = ops::split_list(list);
    if (!values || std::ranges::count(names, setting.name) == 0) return false;
    if (values->empty() || std::ranges::count(*values, "") > 0)
      usage_error(fmt::format("the list for `{}` has a gap", setting.name),
                  fmt::format("write it like {}=[8,16,32].", setting.name));
    if (configs.size() * values->size() > max_configs) {
      throw Error(ErrorCode::limit_exceeded,
                  fmt::format("the lists give more than {} combinations", max_configs),
                  "list fewer values, or tune a few consts at a time.");
    }
    std::vector<std::string> longer;
    for (const std::string& config : configs) {
      for (const std::string_view each : *values)
        longer.push_back(fmt::format("{}{}{}={}", config, config.empty() ? "" : ",", setting.name, each));
    }
    configs = std::move(longer);
    return true;
  });
  if (taken == 0)
    usage_error("there is nothing to tune", "list the values to try for a `const`, as in tile=[8,16,32].");
  return configs;
}

void fill_types(OpInputs& inputs) {
  std::minstd_rand random(1);
  for (auto& [name, input] : inputs) {
    const TensorSpec* spec = std::get_if<TensorSpec>(&input);
    if (spec == nullptr) continue;
    Shape shape;
    for (const TensorSpec::Dim& dim : spec->shape) {
      if (const auto* size = std::get_if<std::string>(&dim))
        usage_error(fmt::format("`{}` has the dimension `{}`, and a run needs its size", name, *size),
                    "give a number in its place.");
      shape.push_back(std::get<std::int64_t>(dim));
    }
    const Tensor values(is_integer(spec->dtype) ? spec->dtype : f32, shape);
    if (!is_integer(spec->dtype))
      std::ranges::generate(values.data<float>(),
                            [&] { return (static_cast<float>(random() % 2048) - 1023.5F) / 1024; });
    input = values.dtype() == spec->dtype ? values : values.cast(spec->dtype);
  }
}

}  // namespace kiln::cli
