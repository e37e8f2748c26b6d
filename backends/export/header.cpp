// NAME.h. Each name that it declares is NAME and one more word, so two exports never declare the same one.
// The types that all exports share are frozen, and abi.h mirrors them.

#include <fmt/ranges.h>

#include "backends/export/abi.h"
#include "backends/export/c_formulas.h"
#include "backends/export/c_prepare.h"
#include "backends/export/c_text.h"
#include "backends/export/files.h"
#include "ir/launch/buffer_memory.h"
#include "ir/text/print.h"

namespace kiln::exporting {

namespace {

constexpr std::string_view opening = R"(
#if defined(__GNUC__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wunknown-warning-option"
#pragma GCC diagnostic ignored "-Wfloat-equal"
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-variable"
#ifdef __cplusplus
#pragma GCC diagnostic ignored "-Wold-style-cast"
#pragma GCC diagnostic ignored "-Wuseless-cast"
#pragma GCC diagnostic ignored "-Wzero-as-null-pointer-constant"
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef KILN_EXPORT_TYPES
#define KILN_EXPORT_TYPES

enum { KILN_EXPORT_READ, KILN_EXPORT_WRITE, KILN_EXPORT_READ_WRITE, KILN_EXPORT_SCRATCH };
enum { KILN_EXPORT_FILL, KILN_EXPORT_DISPATCH };
#define KILN_EXPORT_NO_BINDING 0xffffffffu

typedef struct kiln_export_buffer {
  const char* name;
  const char* type;    // Of an element, such as "f32".
  uint32_t access;     // KILN_EXPORT_READ, _WRITE, _READ_WRITE or _SCRATCH.
  uint32_t alignment;  // What its address must be a multiple of.
} kiln_export_buffer;

typedef struct kiln_export_span {
  uint64_t bytes;
  uint64_t offset;  // Where a scratch buffer starts in the scratch memory: a multiple of 256. Else 0.
} kiln_export_span;

// A dispatch has 32-bit constants. Words 0 to 2 are the first workgroup's id, which is 0 unless you launch
// the grid in pieces; words 3 to 5 are `groups`; 6 and 7 are kiln's own; and the kernel's uniforms follow.
typedef struct kiln_export_step {
  const char* name;         // Of the kernel as it was written, or of the buffer that is filled.
  uint32_t kind;            // KILN_EXPORT_FILL or KILN_EXPORT_DISPATCH.
  uint32_t kernel;          // Dispatch: which kernel. Several steps may have the same one.
  uint32_t groups[3];       // Dispatch: workgroups along x, y and z.
  uint32_t constants;       // Dispatch: the index of its first word in the plan's `constants`.
  const uint32_t* buffers;  // Dispatch: which buffer to give the kernel in each of its places.
  uint64_t count;           // All its workgroups, or how often the pattern repeats. Never 0.
  uint64_t pattern;         // Fill: the buffer's first eight bytes afterwards, the first lowest.
  uint32_t pattern_bytes;   // Fill: after how many bytes it repeats: 1, 2, 4 or 8.
  uint32_t buffer;          // Fill: which buffer.
} kiln_export_step;

#endif
)";

constexpr std::string_view kernel_type = R"(
#ifndef KILN_EXPORT_TYPES_{0}
#define KILN_EXPORT_TYPES_{0}

typedef struct kiln_export_{1}_kernel {{
  const char* entry;                // Its name in the code.
  uint32_t workgroup[3];            // Invocations along x, y and z.
  uint32_t buffer_count;            // The length of a step's `buffers`.
  uint32_t constant_bytes;          // Of a step's constants.
  uint32_t uniform_count;
  const uint32_t* uniform_offsets;  // In bytes, from the start of a step's constants.{2}}} kiln_export_{1}_kernel;

#endif
)";

constexpr std::string_view interface = R"(
// All that follows from the params. It points only to static data, so it may be copied and kept.
typedef struct NAME_plan {{
  uint32_t error;          // What NAME_prepare returned.
  uint32_t step_count;     // 0 after an error.
  uint64_t scratch_bytes;  // One block for all the scratch buffers. It need not be cleared, nor kept.
  kiln_export_span buffers[{}];
  kiln_export_step steps[{}];  // Each must have finished before the next starts.
  uint32_t constants[{}];
}} NAME_plan;

// Each param's default, or 0 where it has none.
static inline NAME_params NAME_defaults(void);
// Checks each `require` and every size, and fills in the plan. Returns 0, or a code for NAME_message.
// It never allocates or waits.
static inline uint32_t NAME_prepare(const NAME_params* params, NAME_plan* plan);
// The report for such a code, or for a status word. That is a uint32_t of yours, which you set to 0: a kernel
// stores the first fault there, and it stays until you clear it. While it is set, loops may end early.
static inline const char* NAME_message(uint32_t code);
// These three give null past the last one.
static inline const kiln_export_buffer* NAME_buffer(uint32_t index);
static inline const kiln_export_{}_kernel* NAME_kernel(uint32_t index);
// The index of the buffer of that name, or NAME_BUFFERS if there is none.
static inline uint32_t NAME_find(const char* name);
// What the processor or device must support.
static inline const char* NAME_feature(uint32_t index);
)";

constexpr const char* finder = R"(
static inline uint32_t NAME_find(const char* name) {
  uint32_t index = 0;
  for (; NAME_buffer(index); ++index) {
    const char* own = NAME_buffer(index)->name;
    const char* wanted = name;
    for (; *own && *own == *wanted; ++own) ++wanted;
    if (*own == *wanted) break;
  }
  return index;
}
)";

constexpr const char* gatherer = R"(
// The same from an array of NAME_BUFFERS addresses, by index. Those of scratch buffers are not read.
static inline NAME_buffers NAME_gather(void* const* addresses) {
  NAME_buffers buffers;
)";

constexpr std::string_view closing = R"(
#ifdef __cplusplus
}
#endif

#if defined(__GNUC__)
#pragma GCC diagnostic pop
#endif

#endif
)";

std::string upper(std::string_view word) {
  std::string result(word);
  for (char& c : result) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return result;
}

/// FNV-1a, which is the same on every platform.
std::uint64_t fingerprint(std::string_view text) {
  std::uint64_t hash = 0xcbf2'9ce4'8422'2325;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100'0000'01b3;
  return hash;
}

class HeaderWriter {
 public:
  HeaderWriter(const std::string& name, const Part& part, const SymbolicPlan& symbolic)
      : name_(name),
        part_(part),
        plan_(part.plan),
        symbolic_(symbolic),
        members_(member_names()),
        buffers_(buffer_names()),
        formulas_("kiln_export_" + name, symbolic.formulas, param_places()) {}

  std::string write() {
    const std::string definitions = defaults() + c_prepare(name_, part_, symbolic_, formulas_) + messages() +
                                    buffer_table() + with_name(finder, name_) + kernel_table() + features();
    std::vector<std::string> names = members_;
    names.insert(names.end(), buffers_.begin(), buffers_.end());
    const auto [hiding, restoring] = c_macro_guards(names);
    const std::string body =
        fmt::format("#include <stdbool.h>\n#include <stdint.h>\n{}",
                    formulas_.needs_math() ? "#include <math.h>\n" : "") +
        hiding + std::string(opening) +
        fmt::format(kernel_type, upper(part_.backend), part_.backend, part_.kernel_members) + counts() +
        params() + plan_and_functions() + (part_.backend == "cpu" ? pointers() : "") +
        with_name(part_.launching, name_) + function_declarations() +
        "\n// The rest is the implementation.\n" + formulas_.helpers() + definitions + restoring +
        std::string(closing);
    // Two different exports of one name must clash, and not hide each other.
    const std::string guard = fmt::format("KILN_EXPORT_{:016X}", fingerprint(body));
    return fmt::format(
        "// How to run {0}.{1}, which kiln compiled from program {2} for {3}{4}.\n"
        "// Format version {5}. This file is generated, and is both C99 and C++.\n\n"
        "#ifndef {6}\n#define {6}\n\n{7}",
        name_, part_.extension, c_string(plan_.module().name), part_.backend,
        part_.processor.empty() ? "" : " (" + part_.processor + ")", format_version, guard, body);
  }

 private:
  std::vector<std::string> member_names() const {
    std::vector<std::string> names;
    names.reserve(symbolic_.params.size());
    for (const ParamInfo& param : symbolic_.params) names.push_back(param.name);
    return c_members(names);
  }

  std::vector<std::string> buffer_names() const {
    std::vector<std::string> names;
    names.reserve(plan_.buffers.size());
    for (const ir::SymbolRef& buffer : plan_.buffers) names.push_back(buffer->name);
    return c_spellings(std::move(names));
  }

  std::map<std::string, std::string> param_places() const {
    std::map<std::string, std::string> places;
    for (std::size_t i = 0; i < members_.size(); ++i)
      places.emplace(symbolic_.params[i].name, "params->" + members_[i]);
    return places;
  }

  static std::string declaration_of(const ir::Symbol& buffer) {
    std::vector<std::string> dims;
    dims.reserve(buffer.dims.size());
    for (const ir::Expr& dim : buffer.dims) dims.push_back(ir::print(dim));
    return fmt::format("{} {}[{}]", name_of(buffer.access), name_of(buffer.type), fmt::join(dims, ", "));
  }

  std::string counts() const {
    std::size_t max_buffers = 0;
    std::size_t max_uniforms = 0;
    for (const ir::KernelPlan& kernel : plan_.kernels) {
      max_buffers = std::max(max_buffers, kernel.buffers.size());
      max_uniforms = std::max(max_uniforms, kernel.uniforms.size());
    }
    std::string text = "\nenum {\n";
    for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
      text += fmt::format("  {}_BUFFER_{} = {},  // {}\n", name_, buffers_[i], i,
                          declaration_of(*plan_.buffers[i]));
    }
    text += fmt::format("  {0}_BUFFERS = {1},\n  {0}_KERNELS = {2},\n", name_, plan_.buffers.size(),
                        plan_.kernels.size());
    if (part_.backend == "cpu")
      text += fmt::format("  {}_WORKSPACE = {},  // Bytes.\n", name_, part_.workspace_bytes);
    if (part_.backend == "cuda")
      text += fmt::format("  {}_ARGUMENTS = {},  // No kernel has more.\n", name_,
                          max_buffers + max_uniforms + 7);
    return text + fmt::format("  {}_FORMAT = {}\n}};\n", name_, format_version);
  }

  std::string structure(std::string_view word, const std::string& members) const {
    return fmt::format("typedef struct {0}_{1} {{\n{2}}} {0}_{1};\n", name_, word,
                       members.empty() ? "  char unused;  // C has no empty struct.\n" : members);
  }

  std::string params() const {
    std::string text = "\n";
    for (const auto& [name, value] : symbolic_.fixed)
      text += fmt::format("// Compiled in: {} = {}\n", name, value.to_string());
    std::string members;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const ParamInfo& param = symbolic_.params[i];
      members += fmt::format("  {} {};", c_type(param.type), members_[i]);
      if (param.type == f16 || param.type == bf16)
        members += fmt::format("  // The bits of its {}.", name_of(param.type));
      if (param.default_value) members += fmt::format("  // Default: {}", param.default_value->to_string());
      members += "\n";
    }
    return text + structure("params", members);
  }

  std::string plan_and_functions() const {
    const PlanLayout layout(plan_);
    std::size_t words = 0;
    for (const SymbolicPlan::Step& step : symbolic_.steps) words += step.constants.size();
    return with_name(fmt::format(interface, layout.buffer_slots, layout.step_slots,
                                 std::max<std::size_t>(words, 2), part_.backend),
                     name_);
  }

  std::string pointers() const {
    std::vector<const ir::Symbol*> given;
    std::vector<std::string> names;
    for (const ir::SymbolRef& buffer : plan_.buffers) {
      if (buffer->access == BufferAccess::scratch) continue;
      given.push_back(buffer.get());
      names.push_back(buffers_[plan_.binding_of(*buffer)]);
    }
    names = c_members(names);
    std::string members;
    std::string gathered = given.empty() ? "  (void)addresses;\n  buffers.unused = 0;\n" : "";
    for (std::size_t i = 0; i < given.size(); ++i) {
      const std::string type = fmt::format("{}{}*", given[i]->access == BufferAccess::read ? "const " : "",
                                           c_type(given[i]->type == boolean ? u8 : given[i]->type));
      members += fmt::format("  {} {};\n", type, names[i]);
      gathered +=
          fmt::format("  buffers.{} = ({})addresses[{}];\n", names[i], type, plan_.binding_of(*given[i]));
    }
    return "\n// Your buffers, dense and row-major. One that is written may overlap no other.\n" +
           structure("buffers", members) + with_name(gatherer, name_) + gathered + "  return buffers;\n}\n";
  }

  std::string function_declarations() const {
    std::string text;
    for (const KernelPart& kernel : part_.kernels) {
      for (const Fact& fact : kernel.facts) {
        if (const auto* function = std::get_if<Function>(&fact.value))
          text +=
              fmt::format("void {}(void* const*, const uint32_t*, uint32_t*, void*, uint64_t, uint64_t);\n",
                          function->symbol);
      }
    }
    return text;
  }

  std::string defaults() {
    std::string text =
        fmt::format("\nstatic inline {0}_params {0}_defaults(void) {{\n  {0}_params params;\n", name_);
    if (members_.empty()) text += "  params.unused = 0;\n";
    for (std::size_t i = 0; i < members_.size(); ++i) {
      const ParamInfo& param = symbolic_.params[i];
      text += formulas_.assignment("params." + members_[i],
                                   param.default_value.value_or(Scalar::from_bits(param.type, 0)));
    }
    return text + "  return params;\n}\n";
  }

  /// A function that looks `rows` up.
  std::string table(std::string_view word, const std::string& row_type, const std::vector<std::string>& rows,
                    const std::string& ahead = "") const {
    const bool is_text = row_type == "char* const";
    const std::string head = fmt::format("\nstatic inline const {}* {}_{}(uint32_t index) {{\n",
                                         is_text ? "char" : row_type, name_, word);
    if (rows.empty()) return head + "  (void)index;\n  return 0;\n}\n";
    return head + fmt::format(
                      "{}  static const {} rows[] = {{\n    {},\n  }};\n  return index < {} ? {}rows[index] "
                      ": 0;\n}}\n",
                      ahead, row_type, fmt::join(rows, ",\n    "), rows.size(), is_text ? "" : "&");
  }

  std::string messages() const {
    std::string text = fmt::format(
        "\nstatic inline const char* {}_message(uint32_t code) {{\n  switch (code) {{\n"
        "    case 0: return \"no error\";\n",
        name_);
    for (std::size_t i = 0; i < symbolic_.messages.size(); ++i)
      text += fmt::format("    case {}: return {};\n", i + 1, c_string(Error(symbolic_.messages[i]).what()));
    const Error unknown(ErrorCode::invalid_argument, fmt::format("`{}` has no such code", name_),
                        "set the status word to 0 before a run, and ask the export that set it.");
    return text + fmt::format("    default: return {};\n  }}\n}}\n", c_string(unknown.what()));
  }

  std::string buffer_table() const {
    const std::vector<std::size_t> alignments = buffer_alignments(plan_);
    std::vector<std::string> rows;
    rows.reserve(plan_.buffers.size());
    for (const ir::SymbolRef& buffer : plan_.buffers) {
      rows.push_back(fmt::format("{{{}, \"{}\", KILN_EXPORT_{}, {}}}", c_string(buffer->name),
                                 name_of(buffer->type), upper(name_of(buffer->access)),
                                 alignments[rows.size()]));
    }
    return table("buffer", "kiln_export_buffer", rows);
  }

  static std::string initializer(const Fact& fact, NumberPool& pool) {
    if (const auto* number = std::get_if<std::uint64_t>(&fact.value)) return std::to_string(*number);
    if (const auto* list = std::get_if<Numbers>(&fact.value)) return pool.pointer_to(*list);
    if (const auto* function = std::get_if<Function>(&fact.value)) return function->symbol;
    return "KILN_EXPORT_NO_BINDING";
  }

  std::string kernel_table() const {
    NumberPool pool;
    std::vector<std::string> rows;
    for (std::size_t i = 0; i < plan_.kernels.size(); ++i) {
      const ir::KernelPlan& kernel = plan_.kernels[i];
      Numbers offsets;
      std::string row;
      for (const ir::UniformSlot& slot : kernel.uniforms) {
        offsets.push_back(static_cast<std::uint32_t>(sizeof(ConstantsHeader)) + slot.offset);
        row += fmt::format("// At {}: {} {}.\n    ", offsets.back(), name_of(slot.symbol->type),
                           c_string(slot.symbol->name));
      }
      row += fmt::format("{{{}, {{{}}}, {}, {}, {}, {}", c_string(part_.kernels[i].entry),
                         fmt::join(kernel.workgroup, ", "), kernel.buffers.size(), constant_bytes(kernel),
                         offsets.size(), pool.pointer_to(offsets));
      for (const Fact& fact : part_.kernels[i].facts) row += ", " + initializer(fact, pool);
      rows.push_back(row + "}");
    }
    return table("kernel", fmt::format("kiln_export_{}_kernel", part_.backend), rows, pool.declaration());
  }

  std::string features() const {
    std::vector<std::string> rows;
    rows.reserve(part_.features.size());
    for (const std::string& feature : part_.features) rows.push_back(c_string(feature));
    return table("feature", "char* const", rows);
  }

  const std::string& name_;
  const Part& part_;
  const ir::Plan& plan_;
  const SymbolicPlan& symbolic_;
  std::vector<std::string> members_;
  std::vector<std::string> buffers_;  ///< By binding number, as C spells them.  ///< By SymbolicPlan::params.
  CFormulas formulas_;
};

}  // namespace

std::string to_header(const std::string& name, const Part& part, const SymbolicPlan& symbolic) {
  return HeaderWriter(name, part, symbolic).write();
}

}  // namespace kiln::exporting
