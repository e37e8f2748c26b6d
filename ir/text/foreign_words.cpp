#include "ir/text/foreign_words.h"

#include <algorithm>
#include <array>
#include <span>

#include <fmt/core.h>

namespace kiln::ir {

namespace {

struct Row {
  std::string_view words;  ///< With spaces between.
  std::string_view instead;
};

constexpr auto values = std::to_array<Row>({
    {"threadIdx gl_LocalInvocationID", "write `local_id`"},
    {"blockIdx gl_WorkGroupID", "write `group_id`"},
    {"blockDim gl_WorkGroupSize", "write `group_size`"},
    {"gridDim gl_NumWorkGroups", "write `num_groups`"},
    {"gl_GlobalInvocationID", "write `global_id`"},
    {"gl_LocalInvocationIndex", "write `local_index`"},
    {"warpSize subgroup_id subgroup_size gl_SubgroupID gl_SubgroupSize gl_SubgroupInvocationID",
     "no subgroup shows: choose a width, as in `workgroup_sum(x, 32)` and `local_index % 32`"},
    {"INFINITY", "write `inf`"},
    {"not", "write `!`"},
});

constexpr auto types = std::to_array<Row>({
    {"float", "f32"},
    {"double", "f64"},
    {"half", "f16"},
    {"int int32_t", "i32"},
    {"uint unsigned uint32_t", "u32"},
    {"long int64_t", "i64"},
    {"ulong size_t uint64_t", "u64"},
});

constexpr auto functions = std::to_array<Row>({
    {"tan", "write `sin(x) / cos(x)`"},
    {"log10", "write `log(x) / log(10)`"},
    {"sinh cosh", "build it from `exp` or `expm1`"},
    {"select where", "write `c ? a : b`"},
    {"range", "write the range as `lo..hi`"},
    {"len sizeof", "use the param or the constant that the array is declared with"},
    {"atomicCAS atomicCompSwap", "write `atomic_compare_exchange`"},
    {"__shfl_sync subgroupShuffle", "write `workgroup_shuffle(x, j, 32)`"},
    {"subgroupAdd", "write `workgroup_sum(x, 32)`"},
    {"__popc bitCount", "write `popcount`"},
    {"__float_as_uint floatBitsToUint", "write `bitcast<u32>(x)`"},
    {"__uint_as_float uintBitsToFloat", "write `bitcast<f32>(x)`"},
});

constexpr auto statements = std::to_array<Row>({
    {"__syncthreads workgroupBarrier", "write `barrier`"},
    {"__shared__ groupshared", "declare it as `shared t: f32[64]`"},
    {"auto", "write `let`, or `var` if it is to change"},
    {"elif", "write `else if`"},
    {"printf", "write `print \"label\", x, y`"},
    {"fn def void", "define a function outside the kernels, as `fn f(x: f32) -> f32 { return x }`"},
});

std::optional<std::string_view> look_up(std::span<const Row> table, std::string_view word) {
  const std::string spaced = fmt::format(" {} ", word);
  const auto row = std::ranges::find_if(table, [&](const Row& each) {
    return fmt::format(" {} ", each.words).find(spaced) != std::string::npos;
  });
  return row == table.end() ? std::nullopt : std::optional(row->instead);
}

}  // namespace

std::optional<std::string> foreign_advice(std::string_view word, WordRole role) {
  if (const auto type = look_up(types, word); type && role != WordRole::value) {
    if (role == WordRole::statement)
      return fmt::format("declare it as `var x: {} = 0`, or with `let`.", *type);
    return fmt::format("write `{}`.", *type);
  }
  std::optional<std::string_view> advice;
  if (role == WordRole::value) advice = look_up(values, word);
  if (role == WordRole::statement) advice = look_up(statements, word);
  if (!advice && (role == WordRole::function || role == WordRole::statement))
    advice = look_up(functions, word);
  return advice ? std::optional(fmt::format("{}.", *advice)) : std::nullopt;
}

}  // namespace kiln::ir
