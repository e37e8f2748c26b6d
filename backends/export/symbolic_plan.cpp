#include "backends/export/symbolic_plan.h"

#include <set>

#include <fmt/core.h>

#include "backends/export/abi.h"
#include "backends/export/watched.h"
#include "ir/core/operators.h"
#include "ir/launch/buffer_memory.h"
#include "passes/passes.h"
#include "passes/support/helpers.h"

namespace kiln::exporting {

using namespace ir;

namespace {

Expr wide(std::uint64_t number) { return constant(number); }

/// Past any limit, and small enough that a product with a size does not wrap.
constexpr std::uint64_t too_many = limits::elements + 1;

class SymbolicPlanWriter {
 public:
  SymbolicPlanWriter(const Module& module, const Part& part, SymbolicPlan& symbolic)
      : module_(module), part_(part), plan_(part.plan), symbolic_(symbolic), watch_(module) {}

  void run() {
    // A `require` is there to explain a bad size, so all of them come before any size.
    for (const Decl& decl : module_.decls) {
      if (decl.kind != DeclKind::require) continue;
      check(logical_not(watch_(decl.value).value), decl.failure,
            decl.text.empty() ? "a `require` does not hold" : decl.text,
            "give params that meet this requirement.", decl.where);
    }
    for (const Decl& decl : module_.decls) {
      if (decl.kind == DeclKind::buffer)
        bytes_[decl.symbol.get()] = shape_of(decl).elements * size_of(decl.symbol->type);
      if (decl.kind == DeclKind::view) check_view(decl);
    }
    lay_out_buffers();
    auto fill = plan_.fills.begin();
    for (std::size_t i = 0; i <= plan_.dispatches.size(); ++i) {
      for (; fill != plan_.fills.end() && fill->before <= i; ++fill) add_fill(*fill);
      if (i < plan_.dispatches.size()) add_dispatch(plan_.dispatches[i], module_.kernels[i]);
    }
    simplify();
  }

 private:
  struct Shape {
    std::vector<Expr> dims;
    Expr elements;  ///< It stops at `too_many`.
  };

  void check(const Expr& fails, ErrorCode code, std::string message, std::string fix, Span where) {
    symbolic_.checks.push_back({fails});
    complaints_.push_back({{code, std::move(message), std::move(fix)}, where});
  }

  Expr signed_size(const Expr& expr, const std::string& role, Span where) {
    const auto& [value, overflows] = watch_(expr);
    check(overflows, ErrorCode::invalid_size, role + " overflows",
          "sizes do not wrap: give params that keep it in range, or compute it in a wider or signed type.",
          where);
    if (value->type == u64) check_limit(ne(value >> 63, 0), role, where);
    return value;
  }

  /// As a u64, which holds 32 bits once the checks have passed.
  Expr size(const Expr& expr, const std::string& role, Span where) {
    const Expr value = signed_size(expr, role, where);
    check(value < 0, ErrorCode::invalid_size, role + " is negative",
          "give params for which it is not negative.", where);
    if (size_of(value->type) == 8) check_limit(value > limits::elements, role, where);
    return passes::fold_constants(cast(u64, value));
  }

  void check_limit(const Expr& fails, const std::string& role, Span where) {
    check(fails, ErrorCode::limit_exceeded, fmt::format("{} is past the limit of {}", role, limits::elements),
          "use smaller sizes, or split the work.", where);
  }

  static std::string title_of(const Decl& decl) {
    return fmt::format("{} `{}`", decl.kind == DeclKind::view ? "view" : "buffer", decl.symbol->name);
  }

  Shape shape_of(const Decl& decl) {
    Shape shape{{}, wide(1)};
    for (const Expr& dim : decl.symbol->dims) {
      const Expr length = size(dim, "a dimension of " + title_of(decl), decl.where);
      shape.elements = shape.dims.empty() ? length : min(shape.elements * length, too_many);
      shape.dims.push_back(length);
    }
    // Strides of 0 let a view have more elements than any buffer.
    if (shape.dims.size() > 1 && decl.symbol->strides.empty())
      check_limit(shape.elements > limits::elements, "the number of elements of " + title_of(decl),
                  decl.where);
    return shape;
  }

  void check_view(const Decl& decl) {
    constexpr std::uint64_t past_any_buffer = too_many << 8;
    const Symbol& view = *decl.symbol;
    const std::string title = title_of(decl);
    const Shape shape = shape_of(decl);
    // How far it reaches on each side of its offset.
    Expr below = wide(0);
    Expr above = view.strides.empty() ? shape.elements - 1 : wide(0);
    for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
      const Expr stride = signed_size(view.strides[axis], "a stride of " + title, decl.where);
      const Expr magnitude = select(stride < 0, -cast(u64, stride), cast(u64, stride));
      const Expr reach = min((shape.dims[axis] - 1) * min(magnitude, too_many), past_any_buffer);
      below = below + select(stride < 0, reach, 0);
      above = above + select(stride < 0, 0, reach);
    }
    const Expr offset = view.offset ? size(view.offset, "the offset of " + title, decl.where) : wide(0);
    const Expr room = bytes_.at(view.base.get()) / size_of(view.type);
    const Expr has_elements = ne(shape.elements, 0);
    check(has_elements & ((offset < below) | (offset + above >= room)), ErrorCode::invalid_size,
          fmt::format("{} reaches outside buffer `{}`", title, view.base->name),
          "choose dimensions, strides and an offset that keep the view inside its buffer.", decl.where);
    if (size_of(view.type) < size_of(view.base->type))
      check_limit(has_elements & (offset + above >= limits::elements), "the reach of " + title, decl.where);
  }

  void lay_out_buffers() {
    for (const SymbolRef& buffer : plan_.buffers)
      symbolic_.buffers.push_back(
          {buffer->access == BufferAccess::scratch ? wide(0) : bytes_.at(buffer.get()), wide(0)});
    Expr end = wide(0);
    for (const ScratchSlot& slot : plan_.scratch_slots) {
      Expr largest = wide(0);
      for (const std::uint32_t binding : slot) {
        symbolic_.buffers[binding] = {bytes_.at(plan_.buffers[binding].get()), end};
        largest = max(symbolic_.buffers[binding].bytes, largest);
      }
      end = end + ((largest + (scratch_alignment - 1)) & ~(scratch_alignment - 1));
    }
    symbolic_.scratch_bytes = end + part_.workspace_bytes;
  }

  void add_fill(const Fill& fill) {
    const std::uint64_t pattern = repeated_bits(fill.value);
    auto width = static_cast<std::uint32_t>(size_of(fill.value.type()));
    if (width == 8 && pattern >> 32 == (pattern & 0xffff'ffff)) width = 4;
    symbolic_.steps.push_back(
        {nullptr, symbolic_.buffers[fill.binding].bytes / width, {}, fill.binding, pattern, width});
  }

  std::array<Expr, 3> groups_of(const Kernel& kernel) {
    std::array<Expr, 3> groups;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      groups[axis] =
          size(kernel.groups[axis], fmt::format("a group count of kernel `{}`", kernel.name), kernel.where);
      check_limit(groups[axis] > limits::elements / kernel.workgroup[axis],
                  fmt::format("the number of invocations along {} of kernel `{}`", "xyz"[axis], kernel.name),
                  kernel.where);
    }
    return groups;
  }

  /// It stops at the largest u64, which no run lives to see.
  static Expr product_of(const std::array<Expr, 3>& groups) {
    Expr product = groups[0] * groups[1] * groups[2];
    if (as_constant(groups[2]) == Scalar(std::uint64_t{1})) return product;
    return select((groups[0] * groups[1] > ~std::uint64_t{0} / groups[2]) & ne(groups[2], 0),
                  ~std::uint64_t{0}, product);
  }

  void add_dispatch(const Dispatch& dispatch, const Kernel& source) {
    const KernelPlan& kernel = plan_.kernels[dispatch.kernel];
    const std::array<Expr, 3> groups = groups_of(source);
    check_addressable(dispatch);

    std::vector<Expr> words(constant_bytes(kernel) / 4, constant(0U));
    for (std::size_t axis = 0; axis < 3; ++axis)
      words[offsetof(ConstantsHeader, groups) / 4 + axis] = cast(u32, groups[axis]);
    if (part_.streaming_bytes != 0) {
      Expr touched = wide(0);
      for (const std::uint32_t binding : dispatch.buffers)
        touched = touched + symbolic_.buffers[binding].bytes;
      words[offsetof(ConstantsHeader, streams) / 4] = cast(u32, touched >= part_.streaming_bytes);
    }
    for (std::size_t i = 0; i < kernel.uniforms.size(); ++i) {
      const std::size_t at = (sizeof(ConstantsHeader) + kernel.uniforms[i].offset) / 4;
      const Expr bits = bits_of(watch_(dispatch.uniforms[i]).value);
      words[at] = cast(u32, bits);
      if (bits->type == u64) words[at + 1] = cast(u32, bits >> 32);
    }
    symbolic_.steps.push_back({&dispatch, product_of(groups), std::move(words)});
  }

  static Expr bits_of(const Expr& value) {
    const std::size_t bytes = size_of(value->type);
    if (value->type == boolean) return value;
    return bitcast(bytes == 1 ? u8 : bytes == 2 ? u16 : bytes == 4 ? u32 : u64, value);
  }

  void check_addressable(const Dispatch& dispatch) {
    const std::vector<std::uint64_t>& limits = part_.kernels[dispatch.kernel].max_bytes;
    for (std::size_t i = 0; i < limits.size(); ++i) {
      const Symbol& buffer = *plan_.buffers[dispatch.buffers[i]];
      if (limits[i] == ~std::uint64_t{0} || !limited_.emplace(&buffer, limits[i]).second) continue;
      check(bytes_.at(&buffer) > limits[i], ErrorCode::unsupported,
            fmt::format("`{}` has more than the {} bytes that the code can address", buffer.name, limits[i]),
            part_.backend == "cpu" ? "fix the params that give its size when you export."
                                   : "split it into smaller buffers.",
            buffer.where);
    }
  }

  /// Leaves only the checks that depend on the params.
  void simplify() {
    std::vector<Expr*> roots = {&symbolic_.scratch_bytes};
    for (SymbolicPlan::Check& each : symbolic_.checks) roots.push_back(&each.fails);
    for (SymbolicPlan::Buffer& buffer : symbolic_.buffers)
      roots.insert(roots.end(), {&buffer.bytes, &buffer.offset});
    for (SymbolicPlan::Step& step : symbolic_.steps) {
      roots.push_back(&step.count);
      for (Expr& word : step.constants) roots.push_back(&word);
    }
    symbolic_.formulas = Formulas(module_, roots);

    std::vector<SymbolicPlan::Check> open;
    std::set<std::size_t> tested;
    for (std::size_t i = 0; i < symbolic_.checks.size(); ++i) {
      const Expr& fails = symbolic_.checks[i].fails;
      if (as_constant(fails) == Scalar(false) || !tested.insert(symbolic_.formulas.position_of(fails)).second)
        continue;
      auto& [diagnostic, where] = complaints_[i];
      diagnostic.location = module_.locate(where);
      if (passes::is_constant(fails)) throw Error(diagnostic);
      symbolic_.messages.push_back(diagnostic);
      open.push_back({fails, static_cast<std::uint32_t>(symbolic_.messages.size())});
    }
    symbolic_.checks = std::move(open);
  }

  const Module& module_;
  const Part& part_;
  const Plan& plan_;
  SymbolicPlan& symbolic_;
  Watcher watch_;
  std::unordered_map<const Symbol*, Expr> bytes_;
  std::vector<std::pair<Diagnostic, Span>> complaints_;  ///< By check.
  std::set<std::pair<const Symbol*, std::uint64_t>> limited_;
};

}  // namespace

SymbolicPlan make_symbolic_plan(const Program& program, const std::map<std::string, Scalar>& fixed,
                                const Part& part) {
  const Module module = passes::fix_params(module_of(program), fixed);
  SymbolicPlan symbolic;
  symbolic.params = to_program(module).params();
  for (const auto& [name, value] : fixed)
    symbolic.fixed.emplace(name, *as_constant(module.find(name)->value));
  symbolic.messages = part.plan.faults;
  if (part.refusal) symbolic.messages.push_back(*part.refusal);
  SymbolicPlanWriter(module, part, symbolic).run();
  // Where the source lay must not show in what is shipped, nor change its bytes.
  for (Diagnostic& message : symbolic.messages)
    message.location.file.erase(0, message.location.file.rfind('/') + 1);
  return symbolic;
}

}  // namespace kiln::exporting
