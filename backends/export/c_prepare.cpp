// The function gathers its results in one array, and tables say where each goes. With a statement for each
// check and store in their place, a C compiler takes many seconds over a few hundred kernels.

#include "backends/export/c_prepare.h"

#include <algorithm>

#include <fmt/core.h>

#include "backends/export/c_text.h"

namespace kiln::exporting {

namespace {

// Only GCC and Clang have a way to set the mode that needs no library. Floats are `volatile`, and so stay
// between.
constexpr std::string_view entering_mode = R"(#if defined(__GNUC__) && defined(__x86_64__)
  const uint32_t standard = 0x1f80;
  uint32_t mode;
  __asm__ __volatile__("stmxcsr %0\n\tldmxcsr %1" : "=m"(mode) : "m"(standard) : "memory");
#elif defined(__GNUC__) && defined(__aarch64__)
  uint64_t mode;
  __asm__ __volatile__("mrs %0, fpcr\n\tmsr fpcr, xzr" : "=r"(mode) : : "memory");
#endif
)";

constexpr std::string_view leaving_mode = R"(#if defined(__GNUC__) && defined(__x86_64__)
  __asm__ __volatile__("ldmxcsr %0" : : "m"(mode), "m"(values) : "memory");
#elif defined(__GNUC__) && defined(__aarch64__)
  __asm__ __volatile__("msr fpcr, %0" : : "r"(mode), "m"(values) : "memory");
#endif
)";

constexpr std::string_view asking = R"(  void (*volatile const ask)(uint32_t*) = {0}_processor;
  uint32_t processor = 0;
  if (ask) ask(&processor);
  if (!{0}_feature(processor)) return plan->error = {1};
)";

constexpr std::string_view checking = R"(  static const uint32_t checks[] = {1};
  for (uint32_t i = 0; i < {0}; ++i) {{
    if (values[checks[2 * i]] != 0) return plan->error = checks[2 * i + 1];
  }}
)";

constexpr std::string_view sizing = R"(  static const uint32_t spans[] = {1};
  for (uint32_t i = 0; i < {0}; ++i) {{
    plan->buffers[i].bytes = values[spans[2 * i]];
    plan->buffers[i].offset = values[spans[2 * i + 1]];
  }}
)";

constexpr std::string_view packing = R"(  static const uint32_t words[] = {1};
  for (uint32_t i = 0; i < {0}; ++i) plan->constants[i] = (uint32_t)values[words[i]];
)";

constexpr std::string_view stepping = R"(  static const kiln_export_step steps[] = {1};
  static const uint32_t counts[] = {2};
  for (uint32_t i = 0; i < {0}; ++i) {{
    if (values[counts[i]] == 0) continue;
    kiln_export_step* const step = &plan->steps[plan->step_count++];
    *step = steps[i];
    step->count = values[counts[i]];
    for (uint32_t axis = 0; step->kind == KILN_EXPORT_DISPATCH && axis < 3; ++axis)
      step->groups[axis] = plan->constants[step->constants + 3 + axis];
  }}
)";

class PrepareWriter {
 public:
  PrepareWriter(const Part& part, const SymbolicPlan& symbolic, const CFormulas& formulas)
      : part_(part), plan_(part.plan), symbolic_(symbolic), formulas_(formulas) {}

  std::string write(const std::string& name) {
    // One statement for each, since they number the values as they go.
    std::string rest = part_.refusal ? fmt::format(asking, name, part_.refusal_code()) : "";
    rest += checks();
    rest += fmt::format("  plan->scratch_bytes = values[{}];\n", slot_of(symbolic_.scratch_bytes));
    rest += buffers();
    rest += steps();
    const bool has_floats = std::ranges::any_of(symbolic_.formulas.values(),
                                                [](const ir::Expr& value) { return is_float(value->type); });
    return fmt::format(
        "\nstatic inline uint32_t {0}_prepare(const {0}_params* params, {0}_plan* plan) {{\n{4}{1}"
        "  const uint64_t values[] = {2};\n{5}"
        "  (void)params;\n  plan->step_count = 0;\n  plan->scratch_bytes = 0;\n{3}  return plan->error = "
        "0;\n}}\n",
        name, formulas_.statements(), c_list(values_), rest, has_floats ? entering_mode : "",
        has_floats ? leaving_mode : "");
  }

 private:
  std::uint32_t slot_of(const ir::Expr& value) {
    const auto [at, is_new] = slots_.try_emplace(symbolic_.formulas.position_of(value), values_.size());
    if (is_new) values_.push_back(formulas_.operand(value));
    return at->second;
  }

  std::string checks() {
    Numbers pairs;
    for (const SymbolicPlan::Check& check : symbolic_.checks)
      pairs.insert(pairs.end(), {slot_of(check.fails), check.code});
    return pairs.empty() ? "" : fmt::format(checking, symbolic_.checks.size(), c_list(pairs));
  }

  std::string buffers() {
    Numbers pairs;
    for (const SymbolicPlan::Buffer& buffer : symbolic_.buffers)
      pairs.insert(pairs.end(), {slot_of(buffer.bytes), slot_of(buffer.offset)});
    return pairs.empty() ? "" : fmt::format(sizing, symbolic_.buffers.size(), c_list(pairs));
  }

  std::string steps() {
    NumberPool pool;
    Numbers words;
    Numbers counts;
    std::vector<std::string> rows;
    for (const SymbolicPlan::Step& step : symbolic_.steps) {
      rows.push_back(step.dispatch == nullptr
                         ? fmt::format("{{{}, KILN_EXPORT_FILL, 0, {{0, 0, 0}}, 0, 0, 0, {:#x}ull, {}, {}}}",
                                       c_string(plan_.buffers[step.buffer]->name), step.pattern,
                                       step.pattern_bytes, step.buffer)
                         : fmt::format("{{{}, KILN_EXPORT_DISPATCH, {}, {{0, 0, 0}}, {}, {}, 0, 0, 0, 0}}",
                                       c_string(step.dispatch->name), step.dispatch->kernel, words.size(),
                                       pool.pointer_to(step.dispatch->buffers)));
      counts.push_back(slot_of(step.count));
      for (const ir::Expr& word : step.constants) words.push_back(slot_of(word));
    }
    if (rows.empty()) return "";
    return (words.empty() ? "" : fmt::format(packing, words.size(), c_list(words))) + pool.declaration() +
           fmt::format(stepping, rows.size(), c_list(rows), c_list(counts));
  }

  const Part& part_;
  const ir::Plan& plan_;
  const SymbolicPlan& symbolic_;
  const CFormulas& formulas_;
  std::vector<std::string> values_;
  std::map<std::size_t, std::uint32_t> slots_;  ///< By position among the formulas.
};

}  // namespace

std::string c_prepare(const std::string& name, const Part& part, const SymbolicPlan& symbolic,
                      const CFormulas& formulas) {
  return PrepareWriter(part, symbolic, formulas).write(name);
}

}  // namespace kiln::exporting
