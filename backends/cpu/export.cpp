// The CPU's part of an export: the kernels, and the C functions around them.

#include <fmt/ranges.h>

#include "backends/backends.h"
#include "backends/cpu/codegen.h"
#include "backends/cpu/processors.h"
#include "backends/export/abi.h"
#include "backends/mlir/llvm_builder.h"
#include "backends/pipelines.h"
#include "backends/source_lines.h"

namespace kiln::cpu {

namespace {

using codegen::Compare;
using codegen::LlvmBuilder;
using codegen::Type;
using codegen::Value;
using exporting::ConstantsHeader;
using exporting::PlanLayout;
using exporting::SpanLayout;
using exporting::StepLayout;

static_assert(offsetof(Grid, streams) ==
              offsetof(ConstantsHeader, streams) - offsetof(ConstantsHeader, groups));

constexpr const char* kernel_members = R"(
  // Runs workgroups `first` up to `last` of a step, numbered with x fastest. `buffers` has the address of each
  // of the step's, and `constants` points to its first word.
  void (*function)(void* const* buffers, const uint32_t* constants, uint32_t* status, void* workspace,
                   uint64_t first, uint64_t last);
)";

constexpr const char* launching = R"(
// These are in NAME.o, which needs only the C library and its math. They compute in IEEE 754's default mode,
// and leave the thread's mode as it was. `scratch` has plan->scratch_bytes, aligned as malloc aligns.

// Sets `index` to the NAME_feature whose code runs on this processor, or past the last if there is none.
// NAME_prepare asks it, unless the object is not linked.
#if defined(__GNUC__) && defined(__ELF__)
__attribute__((weak))
#endif
void NAME_processor(uint32_t* index);

// Runs every step on the calling thread. A plan that has an error runs nothing, and sets the status word.
void NAME_run(const NAME_plan* plan, const NAME_buffers* buffers, void* scratch, uint32_t* status);

// Does items `first` up to `last` of plan->steps[step].count, for a pool of your own. Threads may do parts of
// one step at once, each with its own `workspace` of NAME_WORKSPACE bytes.
void NAME_work(const NAME_plan* plan, uint32_t step, const NAME_buffers* buffers, void* scratch,
    uint32_t* status, void* workspace, uint64_t first, uint64_t last);

// The kernels, which NAME_work calls. See kiln_export_cpu_kernel.
)";

constexpr std::int64_t line_bytes = 64;

std::string symbol_of(const std::string& name, std::size_t kernel) {
  return fmt::format("{}_kernel{}", name, kernel);
}

/// A kernel's entry point for each processor.
using Entries = std::vector<mlir::Operation*>;

class ObjectWriter {
 public:
  ObjectWriter(LlvmBuilder& builder, const exporting::Part& part, const std::string& name)
      : plan_(part.plan),
        name_(name),
        workspace_bytes_(part.workspace_bytes),
        refusal_(part.refusal_code()),
        b_(builder),
        layout_(plan_) {}

  void write(const std::vector<codegen::Machine>& machines, const std::vector<Entries>& entries) {
    is_x86_ = machines.front().has("sse2");
    b_.use_processor(machines.front().baseline());
    mlir::Operation* const processor = write_processor(machines);
    for (std::size_t i = 0; i < entries.size(); ++i) write_kernel(symbol_of(name_, i), entries[i], processor);
    write_run(write_work());
  }

 private:
  using Arguments = std::vector<Value>;

  Value at(Value address, std::size_t bytes) {
    return b_.offset(address, b_.integer(8), static_cast<std::int64_t>(bytes));
  }
  Value field(Type type, Value address, std::size_t offset) { return b_.load(type, at(address, offset)); }
  Value is_set(Value value) { return b_.compare(Compare::ne, value, b_.zero(value.getType())); }
  Value step_at(Value plan, Value index) {
    return b_.offset(at(plan, layout_.steps()), b_.integer(8),
                     b_.mul(b_.resize(index, long_), sizeof(StepLayout)));
  }

  /// Asking takes microseconds in a virtual machine, so the answer is kept, plus 1.
  mlir::Operation* write_processor(const std::vector<codegen::Machine>& machines) {
    return b_.function(name_ + "_processor", {{pointer_}}, true, [&](const Arguments& a) {
      const Value kept = b_.global_word("processor.kept");
      b_.if_(
          is_set(b_.poll(kept)), {},
          [&] { b_.atomic(ir::Op::atomic_exchange, u32, kept, {b_.add(find_runnable(b_, machines), 1)}); },
          codegen::Odds::likely);
      b_.store(b_.add(b_.poll(kept), -1), a[0]);
    });
  }

  void report(Value status, Value code) {
    b_.atomic(ir::Op::atomic_compare_exchange, u32, status, {b_.zero(word_), code});
  }

  void write_kernel(const std::string& symbol, const Entries& entries, mlir::Operation* processor) {
    const auto body = [&](const Arguments& a) {
      b_.if_(b_.compare(Compare::ult, a[4], a[5]), [&] {
        const Value constants = a[1];
        const Value index = b_.stack(word_);
        b_.call(processor, {index});
        in_default_mode([&] {
          choose(b_.load(word_, index), 0, entries.size() + 1, [&](std::size_t machine) {
            if (machine == entries.size()) return report(a[2], b_.constant(refusal_));
            b_.call(entries[machine],
                    {a[0], at(constants, sizeof(ConstantsHeader)),
                     at(constants, offsetof(ConstantsHeader, groups)), a[2], aligned(a[3]), a[4], a[5]});
          });
        });
        b_.if_(is_set(field(word_, constants, offsetof(ConstantsHeader, streams))), [&] { fence(); });
      });
    };
    kernels_.push_back(
        b_.function(symbol, {{pointer_}, {pointer_}, {pointer_}, {pointer_}, {long_}, {long_}}, true, body));
  }

  Value aligned(Value workspace) {
    return b_.intrinsic("llvm.ptrmask", pointer_,
                        {at(workspace, line_bytes - 1), b_.number(long_, -line_bytes)});
  }

  /// An engine built with -ffast-math flushes subnormals on its threads, which would change our results.
  void in_default_mode(const LlvmBuilder::Body& body) {
    constexpr std::int64_t x86_default = 0x1f80;
    constexpr std::int64_t x86_sticky_flags = 0x3f;
    const Value slot = b_.stack(word_);
    const auto set = [&](Value mode) {
      if (is_x86_) b_.store(mode, slot);
      b_.intrinsic(is_x86_ ? "llvm.x86.sse.ldmxcsr" : "llvm.aarch64.set.fpcr", {}, {is_x86_ ? slot : mode});
    };
    if (is_x86_) b_.intrinsic("llvm.x86.sse.stmxcsr", {}, {slot});
    const Value saved = is_x86_ ? b_.load(word_, slot) : b_.intrinsic("llvm.aarch64.get.fpcr", long_, {});
    const Value standard = b_.number(saved.getType(), is_x86_ ? x86_default : 0);
    const Value modes = is_x86_ ? b_.bit_and(saved, b_.number(word_, ~x86_sticky_flags)) : saved;
    const Value differs = b_.compare(Compare::ne, modes, standard);
    b_.if_(differs, [&] { set(standard); });
    body();
    b_.if_(differs, [&] { set(saved); });
  }

  void fence() {
    constexpr std::uint32_t inner_shareable = 11;
    if (is_x86_) {
      b_.intrinsic("llvm.x86.sse.sfence", {}, {});
    } else {
      b_.intrinsic("llvm.aarch64.dmb", {}, {b_.constant(inner_shareable)});
    }
  }

  mlir::Operation* write_work() {
    const auto body = [&](const Arguments& a) {
      const Value plan = a[0];
      b_.if_(b_.compare(Compare::ult, a[1], field(word_, plan, PlanLayout::step_count)), [&] {
        const Value step = step_at(plan, a[1]);
        const Value addresses = find_buffers(plan, a[2], a[3]);
        const Value last =
            b_.compute(ir::Op::min, u64, u64, {a[7], field(long_, step, offsetof(StepLayout, count))});
        const Value kind = field(word_, step, offsetof(StepLayout, kind));
        b_.if_(
            b_.compare(Compare::eq, kind, b_.constant(StepLayout::fill_kind)),
            [&] { b_.if_(b_.compare(Compare::ult, a[6], last), [&] { fill(step, addresses, a[6], last); }); },
            [&] { dispatch(plan, step, addresses, {a[4], a[5], a[6], last}); });
      });
    };
    return b_.function(
        name_ + "_work",
        {{pointer_}, {word_}, {pointer_}, {pointer_}, {pointer_}, {pointer_}, {long_}, {long_}}, true, body);
  }

  /// An array of every buffer's address.
  Value find_buffers(Value plan, Value given, Value scratch) {
    const Value addresses = b_.stack(pointer_, layout_.buffer_slots);
    std::int64_t next_given = 0;
    for (std::size_t i = 0; i < plan_.buffers.size(); ++i) {
      const std::size_t offset = PlanLayout::buffers + i * sizeof(SpanLayout) + offsetof(SpanLayout, offset);
      b_.store(plan_.buffers[i]->access == BufferAccess::scratch
                   ? b_.offset(scratch, b_.integer(8), field(long_, plan, offset))
                   : b_.load(pointer_, b_.offset(given, pointer_, next_given++)),
               b_.offset(addresses, pointer_, static_cast<std::int64_t>(i)));
    }
    return addresses;
  }

  Value address_of(Value addresses, Value buffer) {
    return b_.load(pointer_, b_.offset(addresses, pointer_, b_.resize(buffer, long_)));
  }

  void fill(Value step, Value addresses, Value first, Value last) {
    const Type byte = b_.integer(8);
    const Value pattern = field(long_, step, offsetof(StepLayout, pattern));
    const Value width = b_.resize(field(word_, step, offsetof(StepLayout, pattern_bytes)), long_);
    const Value start = b_.offset(address_of(addresses, field(word_, step, offsetof(StepLayout, buffer))),
                                  byte, b_.mul(first, width));
    const Value bytes = b_.mul(b_.sub(last, first), width);
    const Value whole = b_.bit_and(bytes, b_.number(long_, -line_bytes));
    const Value line = b_.splat(pattern, line_bytes / 8);
    b_.for_(b_.zero(long_), whole, b_.number(long_, line_bytes), false, [&](Value i) {
      b_.store(line, b_.offset(start, byte, i), 1);
      return Value();
    });
    b_.for_(whole, bytes, b_.number(long_, 1), false, [&](Value i) {
      const Value shift = b_.mul(b_.bit_and(i, b_.number(long_, 7)), 8);
      b_.store(b_.resize(b_.compute(ir::Op::shr, u64, u64, {pattern, shift}), byte),
               b_.offset(start, byte, i));
      return Value();
    });
  }

  /// `rest` is a kernel's arguments from the status word on.
  void dispatch(Value plan, Value step, Value addresses, Arguments rest) {
    if (kernels_.empty()) return;
    std::size_t most = 1;
    for (const ir::KernelPlan& kernel : plan_.kernels) most = std::max(most, kernel.buffers.size());
    const Value bound = b_.stack(pointer_, most);
    const Value numbers = field(pointer_, step, offsetof(StepLayout, buffers));
    const Value first_word = b_.resize(field(word_, step, offsetof(StepLayout, constants)), long_);
    rest.insert(rest.begin(), {bound, b_.offset(at(plan, layout_.constants()), word_, first_word)});
    choose(field(word_, step, offsetof(StepLayout, kernel)), 0, kernels_.size(), [&](std::size_t kernel) {
      const auto count = static_cast<std::uint32_t>(plan_.kernels[kernel].buffers.size());
      if (count > 0) {
        b_.times(count, [&](Value i) {
          b_.store(address_of(addresses, b_.load(word_, b_.offset(numbers, word_, i))),
                   b_.offset(bound, pointer_, i));
        });
      }
      b_.call(kernels_[kernel], rest);
    });
  }

  /// Runs `body` for the one of `low` up to `high` that `number` is.
  void choose(Value number, std::size_t low, std::size_t high, const std::function<void(std::size_t)>& body) {
    if (high - low == 1) return body(low);
    const std::size_t middle = (low + high) / 2;
    b_.if_(
        b_.compare(Compare::ult, number, b_.constant(static_cast<std::uint32_t>(middle))),
        [&] { choose(number, low, middle, body); }, [&] { choose(number, middle, high, body); });
  }

  void write_run(mlir::Operation* work) {
    b_.function(name_ + "_run", {{pointer_}, {pointer_}, {pointer_}, {pointer_}}, true,
                [&](const Arguments& a) {
                  const Value plan = a[0];
                  // A word of its own, since an earlier run's fault would end this one's loops.
                  const Value status = b_.stack(word_);
                  b_.store(field(word_, plan, PlanLayout::error), status);
                  const Value others =
                      b_.sub(field(long_, plan, PlanLayout::scratch_bytes), b_.constant(workspace_bytes_));
                  const Value workspace = b_.offset(a[2], b_.integer(8), others);
                  b_.for_(b_.zero(word_), field(word_, plan, PlanLayout::step_count), b_.constant(1U), false,
                          [&](Value step) {
                            b_.call(work, {plan, step, a[1], a[2], status, workspace, b_.zero(long_),
                                           b_.number(long_, -1)});
                            return Value();
                          });
                  const Value fault = b_.load(word_, status);
                  b_.if_(is_set(fault), [&] { report(a[3], fault); });
                });
  }

  const ir::Plan& plan_;
  const std::string& name_;
  std::uint64_t workspace_bytes_;
  std::uint32_t refusal_;
  bool is_x86_ = false;
  LlvmBuilder& b_;
  PlanLayout layout_;
  Type pointer_ = b_.pointer();
  Type word_ = b_.integer(32);
  Type long_ = b_.integer(64);
  std::vector<mlir::Operation*> kernels_;
};

std::vector<std::uint64_t> max_bytes(const ir::Plan& plan, const ir::KernelPlan& kernel,
                                     const KernelFacts& facts) {
  std::vector<std::uint64_t> limits(kernel.buffers.size(), ~std::uint64_t{0});
  for (const ir::SymbolRef& array : facts.unsized_arrays) {
    std::uint64_t& limit = limits[kernel.position_of(plan.binding_of(*array))];
    limit = std::min(limit, (max_addressed_elements + 1) * size_of(array->type) - 1);
  }
  return limits;
}

}  // namespace

exporting::Part to_export(const ir::Module& module, const CompileOptions& options, const std::string& name) {
  const std::vector<codegen::Machine> machines = machines_named(options.arch);
  exporting::Part part{
      "cpu",          "o",      "", "", passes::plan(module, pipeline(target_of(options.arch), options)), {},
      kernel_members, launching};
  for (const codegen::Machine& machine : machines) part.features.push_back(machine.processor());
  part.processor = fmt::format("{}", fmt::join(part.features, ","));
  part.refusal = {ErrorCode::unsupported,
                  fmt::format("`{}` is compiled for {}, which this processor cannot run", name,
                              fmt::join(part.features, " and ")),
                  "export it for this processor too, as in `--cpu x86-64-v2,x86-64-v3,x86-64-v4`."};
  // The caches where it will run are not known, so this is the most that a device reckons with.
  part.streaming_bytes = 32 << 20;
  codegen::Unit unit({lines_if(options.line_info, module, part.plan), true});
  LlvmBuilder builder(unit);
  const ir::KnownSizes sizes = ir::known_sizes(part.plan.module());
  std::vector<Entries> entries(part.plan.kernels.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    KernelFacts facts;
    for (const codegen::Machine& machine : machines) {
      WrittenKernel written =
          write_kernel(builder, machine, part.plan, sizes, i, fmt::format(".{}", entries[i].size()));
      entries[i].push_back(written.entry);
      facts = std::move(written.facts);
      // With room for a kernel to align it.
      if (facts.workspace_bytes > 0)
        part.workspace_bytes = std::max(part.workspace_bytes, facts.workspace_bytes + line_bytes);
    }
    part.kernels.push_back({symbol_of(name, i),
                            {{"function", exporting::Function{symbol_of(name, i)}}},
                            max_bytes(part.plan, part.plan.kernels[i], facts)});
  }
  ObjectWriter(builder, part, name).write(machines, entries);
  const codegen::Machine baseline = machines.front().baseline();
  part.code = object_of(unit, baseline, cache::Cache(options));
  return part;
}

}  // namespace kiln::cpu
