#include "backends/cpu/codegen.h"

#include <algorithm>
#include <functional>

#include "backends/backends.h"
#include "backends/cpu/processors.h"
#include "backends/cpu/workgroup.h"
#include "backends/pipelines.h"
#include "backends/source_lines.h"
#include "ir/support/parallel.h"

namespace kiln::cpu {

namespace {

using ir::Expr;
using ir::Symbol;

VectorUnit vector_unit(const codegen::Machine& machine) {
  // AMD's gathers are microcoded, and so are Intel's with the fix for Downfall, which those with AMX do not
  // need.
  if (machine.has("avx512f")) return {16, 32, machine.has("avx512bw") ? 1U : 4U, machine.has("amx-tile")};
  if (machine.has("avx")) return {8, 16, 4};
  return {4, machine.has("sse2") ? 16U : 32U};
}

Target target_for(const codegen::Machine& machine) {
  const VectorUnit unit = vector_unit(machine);
  return Target::cpu(static_cast<int>(unit.lanes), static_cast<int>(unit.registers));
}

/// Writes a kernel as two functions. The inner one has a `noalias` argument for each buffer, which is true
/// because memory that is written is bound only once; the entry point unpacks them.
class KernelWriter {
 public:
  KernelWriter(Frame& frame, const ir::KernelPlan& plan) : frame_(frame), b_(frame.b), plan_(plan) {}

  mlir::Operation* write(const std::string& entry, bool exported) {
    const LlvmBuilder::Parameter pointer{b_.pointer(), true};
    const LlvmBuilder::Parameter count{b_.integer(64)};
    const std::vector<LlvmBuilder::Parameter> common = {pointer, pointer, pointer, pointer, count, count};
    std::vector<LlvmBuilder::Parameter> inner_parameters = common;
    inner_parameters.resize(common.size() + plan_.buffers.size(), pointer);
    b_.locate(frame_.kernel.where);
    mlir::Operation* const inner =
        b_.function(entry + ".groups", inner_parameters, false, [&](const std::vector<Value>& args) {
          frame_.status = args[2];
          frame_.workspace = args[3];
          read_uniforms(args[0]);
          read_grid(args[1]);
          place_arrays(std::span(args).subspan(common.size()));
          each_group(args[4], args[5]);
        });

    std::vector<LlvmBuilder::Parameter> entry_parameters = common;
    entry_parameters.insert(entry_parameters.begin(), pointer);
    b_.locate(frame_.kernel.where);
    return b_.function(entry, entry_parameters, exported, [&](const std::vector<Value>& args) {
      std::vector<Value> forwarded(args.begin() + 1, args.end());
      for (std::uint32_t i = 0; i < plan_.buffers.size(); ++i) {
        forwarded.push_back(b_.load(b_.pointer(), b_.offset(args[0], b_.pointer(), i)));
      }
      b_.call(inner, forwarded);
    });
  }

 private:
  void read_uniforms(Value block) {
    for (const auto& [symbol, offset] : plan_.uniforms) {
      const Value value = b_.load(b_.memory_type(symbol->type), b_.offset(block, b_.integer(8), offset));
      b_.name(value, symbol->name);
      if (symbol == plan_.fault_offset) frame_.fault_offset = value;
      frame_.common[symbol.get()] = LaneOps::uniform(symbol->type, b_.from_memory(value, symbol->type));
    }
  }

  void read_grid(Value grid) {
    const Type word = b_.integer(32);
    const auto field = [&](unsigned i) { return b_.load(word, b_.offset(grid, word, i)); };
    for (unsigned axis = 0; axis < 3; ++axis) frame_.num_groups.at(axis) = field(axis);
    frame_.streams = b_.compare(Compare::ne, field(3), b_.zero(word));
  }

  void place_arrays(std::span<const Value> buffers) {
    const auto place = [&](const ir::SymbolRef& symbol) {
      if (!symbol || !symbol->is_array() || frame_.arrays.contains(symbol.get())) return;
      if (symbol->kind == ir::SymbolKind::shared_array) {
        const std::uint64_t margin = frame_.memory.shared_margin(symbol->type);
        Storage storage = frame_.allocate(*symbol->constant_size() * size_of(symbol->type) + 2 * margin);
        storage.start += margin;
        frame_.arrays[symbol.get()] = storage;
        b_.name(frame_.address(frame_.arrays[symbol.get()]), symbol->name);
      } else if (symbol->kind != ir::SymbolKind::private_array) {
        frame_.arrays[symbol.get()] = {buffers[plan_.position_of(frame_.plan.binding_of(*symbol))]};
        if (!frame_.known_sizes.contains(symbol.get())) frame_.facts.unsized_arrays.push_back(symbol);
      }
    };
    for (const std::uint32_t binding : plan_.buffers) {
      const Symbol& buffer = *frame_.plan.buffers[binding];
      b_.name(buffers[plan_.position_of(binding)], buffer.name);
      if (buffer.access == BufferAccess::write) frame_.only_stored.insert(&buffer);
    }
    walk(frame_.kernel.body, [&](const ir::Stmt& stmt) {
      place(stmt.symbol);
      walk_exprs(stmt, [&](const Expr& expr) {
        place(expr->symbol);
        if (expr->symbol) frame_.only_stored.erase(&expr->symbol->root());
      });
    });
  }

  // The ids count up like an odometer, so that no workgroup pays for a division.
  void each_group(Value first, Value last) {
    const Type word = b_.integer(32);
    std::array<Value, 3> ids;
    Value rest = first;
    for (unsigned axis = 0; axis < 3; ++axis) {
      const Value count = b_.resize(frame_.num_groups.at(axis), b_.integer(64));
      ids.at(axis) = b_.stack(word);
      b_.store(b_.resize(b_.urem(rest, count), word), ids.at(axis));
      rest = b_.udiv(rest, count);
    }
    b_.for_(first, last, b_.constant(std::uint64_t{1}), false, [&](Value) {
      for (unsigned axis = 0; axis < 3; ++axis) frame_.group_id.at(axis) = b_.load(word, ids.at(axis));
      frame_.before_workgroup();
      emit_workgroup(frame_);
      b_.locate(frame_.kernel.where);
      Value carry = b_.constant(true);
      for (unsigned axis = 0; axis < 3; ++axis) {
        const Value next = b_.add(frame_.group_id.at(axis), b_.resize(carry, word));
        carry = b_.compare(Compare::eq, next, frame_.num_groups.at(axis));
        b_.store(b_.select(carry, b_.zero(word), next), ids.at(axis));
      }
      return Value();
    });
  }

  Frame& frame_;
  LlvmBuilder& b_;
  const ir::KernelPlan& plan_;
};

/// Deals the kernels out, the longest first.
std::vector<std::vector<std::size_t>> batches_of(const ir::Plan& plan, std::size_t most) {
  std::vector<std::pair<std::size_t, std::size_t>> by_length;
  for (const ir::Kernel& kernel : plan.module().kernels)
    by_length.emplace_back(ir::count_statements(kernel.body), by_length.size());
  std::ranges::sort(by_length, std::greater());
  std::vector<std::vector<std::size_t>> batches(std::min(by_length.size(), most));
  for (std::size_t i = 0; i < by_length.size(); ++i)
    batches[i % batches.size()].push_back(by_length[i].second);
  return batches;
}

}  // namespace

WrittenKernel write_kernel(LlvmBuilder& builder, const codegen::Machine& machine, const ir::Plan& plan,
                           const ir::KnownSizes& sizes, std::size_t kernel, const std::string& suffix) {
  Frame frame(builder, plan, sizes, plan.module().kernels[kernel], vector_unit(machine));
  builder.use_processor(machine);
  mlir::Operation* const entry =
      KernelWriter(frame, plan.kernels[kernel]).write(plan.kernels[kernel].entry + suffix, suffix.empty());
  frame.facts.strip_width = frame.layout().width;
  return {entry, std::move(frame.facts)};
}

std::unique_ptr<codegen::LlvmModule> optimized(const codegen::Unit& unit, const codegen::Machine& machine) {
  auto module = std::make_unique<codegen::LlvmModule>(unit, machine);
  // The code is already vectorised and unrolled, so it needs little of the usual pipeline. `sink` moves the
  // masks that only a partial strip needs off the path of a full one.
  module->optimize(
      "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(licm),"
      "early-cse<memssa>,adce,simplifycfg,sink)");
  return module;
}

std::string object_of(const codegen::Unit& unit, const codegen::Machine& machine, const cache::Cache& cache) {
  const auto compile = [&] { return optimized(unit, machine)->to_object(); };
  return cache ? cache.get({"cpu", machine.processor(), machine.features(), unit.to_bytecode()}, compile)
               : compile();
}

Target target_of(const std::string& processors) {
  if (processors.empty()) return Target::cpu();
  // A tiling for wide vectors is far slower on narrow ones than the other way round.
  std::vector<Target> targets;
  for (const codegen::Machine& machine : machines_named(processors)) targets.push_back(target_for(machine));
  return std::ranges::min(targets, {}, &Target::vector_lanes);
}

Translation::Translation(const ir::Module& module, const CompileOptions& options)
    : machine(codegen::Machine::host(options.arch)),
      plan(passes::plan(module, pipeline(target_for(machine), options))),
      unit({lines_if(options.line_info, module, plan)}) {
  LlvmBuilder builder(unit);
  const ir::KnownSizes sizes = ir::known_sizes(plan.module());
  for (std::size_t i = 0; i < plan.kernels.size(); ++i)
    kernels.push_back(write_kernel(builder, machine, plan, sizes, i).facts);
}

std::unique_ptr<codegen::LlvmModule> Translation::to_llvm() const { return optimized(unit, machine); }

Objects compile(const ir::Module& module, const CompileOptions& options, const ir::Threads& threads) {
  Objects result{passes::plan(module, pipeline(target_of(options.arch), options), threads), {}, {}};
  const ir::KnownSizes sizes = ir::known_sizes(result.plan.module());
  const codegen::LineInfo line_info{lines_if(options.line_info, module, result.plan), true};
  result.has_line_info = options.line_info;
  // Setting LLVM up for a batch takes milliseconds, and a few for each thread keep them all busy. But a batch
  // is also an entry of the cache, which should hold one kernel, however many threads there are.
  constexpr std::size_t max_entries = 256;
  const cache::Cache cache(options);
  const auto batches = batches_of(result.plan, cache                ? max_entries
                                               : threads.count == 1 ? 1
                                                                    : 8 * threads.count);
  result.kernels.resize(result.plan.kernels.size());
  result.files.resize(batches.size());
  ir::in_parallel(batches.size(), threads, [&](std::size_t batch) {
    const codegen::Machine machine = codegen::Machine::host(options.arch);
    codegen::Unit unit(line_info);
    LlvmBuilder builder(unit);
    for (const std::size_t kernel : batches[batch])
      result.kernels[kernel] = write_kernel(builder, machine, result.plan, sizes, kernel).facts;
    result.files[batch] = object_of(unit, machine, cache);
  });
  return result;
}

}  // namespace kiln::cpu
