#include "backends/mlir/machine.h"

#include <mutex>

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/CodeGen/TargetSubtargetInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/MC/MCAsmInfo.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Passes/StandardInstrumentations.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/SubtargetFeature.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>

#include <kiln/error.h>

#include "backends/mlir/annotate.h"
#include "backends/mlir/dot_products.h"
#include "backends/mlir/masked_stores.h"
#include "ir/support/float_mode.h"
#include "ir/support/messages.h"
#include "ir/support/parallel.h"

namespace kiln::codegen {

namespace {

const llvm::Target& find_target(const llvm::Triple& triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    // Only these three are linked.
    for (const auto initialize :
         {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC,
          LLVMInitializeX86AsmPrinter, LLVMInitializeX86AsmParser, LLVMInitializeAArch64TargetInfo,
          LLVMInitializeAArch64Target, LLVMInitializeAArch64TargetMC, LLVMInitializeAArch64AsmPrinter,
          LLVMInitializeNVPTXTargetInfo, LLVMInitializeNVPTXTarget, LLVMInitializeNVPTXTargetMC,
          LLVMInitializeNVPTXAsmPrinter})
      initialize();
  });
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (target == nullptr) {
    throw Error(ErrorCode::unavailable, "this LLVM cannot generate code for " + triple.str(),
                "link kiln with an LLVM that was built with that target.");
  }
  return *target;
}

/// LLVM itself only warns about a processor that it does not know, and aborts on one without 64-bit mode.
bool knows(const llvm::Triple& triple, const std::string& processor) {
  const auto describe = [&](const std::string& name) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(
        find_target(triple).createMCSubtargetInfo(triple, name, ""));
  };
  return describe("")->isCPUStringValid(processor) &&
         (!triple.isX86() || describe(processor)->checkFeatures("+64bit"));
}

void check_processor(const llvm::Target& target, const llvm::Triple& triple, const std::string& processor) {
  if (knows(triple, processor)) return;
  const std::unique_ptr<llvm::MCSubtargetInfo> generic(target.createMCSubtargetInfo(triple, "", ""));
  std::vector<std::string> known;
  for (const llvm::SubtargetSubTypeKV& entry : generic->getAllProcessorDescriptions()) {
    if (knows(triple, entry.Key)) known.emplace_back(entry.Key);
  }
  throw Error(ErrorCode::usage,
              "there is no " + triple.getArchName().str() + " processor `" + processor + "`",
              ir::suggest(processor, known));
}

/// The host's, unless the processor is of the other architecture that kiln generates code for.
std::string triple_of(const std::string& processor) {
  const llvm::Triple host(llvm::sys::getProcessTriple());
  llvm::Triple other = host;
  other.setArch(host.isX86() ? llvm::Triple::aarch64 : llvm::Triple::x86_64);
  return (!knows(host, processor) && knows(other, processor) ? other : host).str();
}

/// How hard LLVM may try. Its loop passes and its register allocator take more than linear time: past these
/// sizes, minutes. No kernel that is written for speed is that large, since it would not fit the caches.
enum class Effort : std::uint8_t {
  full,
  cleanup,  ///< Only the cheapest passes, but the usual code generator.
  minimal,  ///< The code generator takes its quick paths too.
  none,     ///< Variables stay in memory, as they would for lack of registers.
};

Effort effort_for(llvm::Function& function) {
  const auto variables = llvm::count_if(function.getEntryBlock(), [](const llvm::Instruction& each) {
    return llvm::isa<llvm::AllocaInst>(each) && !llvm::all_of(each.users(), llvm::IsaPred<llvm::StoreInst>);
  });
  unsigned depth = 0;
  const llvm::LoopInfo loops{llvm::DominatorTree(function)};
  for (const llvm::BasicBlock& block : function) depth = std::max(depth, loops.getLoopDepth(&block));
  if (variables > 2048) return Effort::none;
  if (function.size() > 8192 || function.getInstructionCount() > 100'000 || depth > 32)
    return Effort::minimal;
  return function.size() > 4096 || variables > 1024 || depth > 16 ? Effort::cleanup : Effort::full;
}

/// Two of LLVM's passes for a GPU compare each integer operation of a block with every other.
bool has_long_integer_block(const llvm::Function& function) {
  constexpr std::ptrdiff_t most = 256;
  const auto is_integer = [](const llvm::Instruction& each) {
    return each.isBinaryOp() && each.getType()->isIntegerTy() && !each.use_empty();
  };
  return std::ranges::any_of(
      function, [&](const llvm::BasicBlock& block) { return llvm::count_if(block, is_integer) > most; });
}

/// Leaves those out.
struct WithoutQuadraticPasses : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*unit*/) const override {
    return pass != "slsr" && pass != "SLPVectorizerPass";
  }
};

/// LLVM recurses along chains of instructions, and folds constants with the host's arithmetic.
void run_passes(const llvm::Module& module, const std::function<void()>& passes) {
  const ir::DefaultFloatMode mode;
  unsigned longest = 0;
  for (const llvm::Function& function : module) longest = std::max(longest, function.getInstructionCount());
  ir::with_stack_for(longest, passes);
}

}  // namespace

Machine::Machine(const std::string& triple_name, const std::string& processor, const std::string& features) {
  const llvm::Triple triple(triple_name);
  const llvm::Target& target = find_target(triple);
  check_processor(target, triple, processor);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  machine_.reset(target.createTargetMachine(triple, processor, features, options, llvm::Reloc::PIC_));
}

Machine::Machine(Machine&&) noexcept = default;
Machine& Machine::operator=(Machine&&) noexcept = default;
Machine::~Machine() = default;

Machine Machine::host(const std::string& processor) {
  if (!processor.empty()) return {triple_of(processor), processor, ""};
  llvm::SubtargetFeatures features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures())
    features.AddFeature(feature.first(), feature.second);
  return {llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), features.getString()};
}

Machine Machine::baseline() const {
  const llvm::Triple& triple = machine_->getTargetTriple();
  return {triple.str(), triple.isX86() ? "x86-64" : "generic", ""};
}

std::string Machine::features() const { return machine_->getTargetFeatureString().str(); }

std::string Machine::processor() const { return machine_->getTargetCPU().str(); }

bool Machine::has(const std::string& feature) const {
  const llvm::MCSubtargetInfo& subtarget = *machine_->getMCSubtargetInfo();
  return llvm::any_of(subtarget.getAllProcessorFeatures(), [&](const llvm::SubtargetFeatureKV& entry) {
    return feature == entry.Key && subtarget.hasFeature(entry.Value);
  });
}

std::string Machine::feature_missing_from(const Machine& other) const {
  const llvm::Triple& triple = machine_->getTargetTriple();
  if (triple.getArch() != other.machine_->getTargetTriple().getArch()) return triple.getArchName().str();
  // Tuning flags are features too. Those that name instructions are the ones that a host can be asked about.
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    std::string name = feature.first().str();
    const bool generated = llvm::any_of(std::array{"sse", "ssse", "avx", "fma", "f16c", "bmi", "lzcnt",
                                                   "popcnt", "movbe", "xop", "tbm", "gfni", "sve"},
                                        [&](const char* family) { return name.starts_with(family); });
    if (generated && has(name) && !other.has(name)) return name;
  }
  return "";
}

LlvmModule::LlvmModule(const Unit& unit, const Machine& machine)
    : machine_(machine), lines_(unit.line_info().lines), context_(std::make_unique<llvm::LLVMContext>()) {
  unit.verify();
  mlir::registerBuiltinDialectTranslation(unit.context());
  mlir::registerLLVMDialectTranslation(unit.context());
  module_ = mlir::translateModuleToLLVMIR(unit.module(), *context_, "kiln");
  if (!module_) ir::bug("MLIR did not translate to LLVM: " + unit.diagnostics() + unit.to_text());
  if (lines_) name_values(*module_);
  module_->setTargetTriple(machine.llvm().getTargetTriple());
  module_->setDataLayout(machine.llvm().createDataLayout());
  if (machine.llvm().getTargetTriple().isX86()) {
    // Without this, processors that prefer 256-bit vectors split the wider ones that a strip is made of.
    for (llvm::Function& function : *module_) {
      if (!function.isDeclaration()) function.addFnAttr("prefer-vector-width", "512");
    }
  }
}

LlvmModule::~LlvmModule() = default;

void LlvmModule::optimize(const std::string& pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassInstrumentationCallbacks callbacks;
  llvm::OptNoneInstrumentation skip_optnone(false);
  skip_optnone.registerCallbacks(callbacks);
  if (machine_.llvm().getTargetTriple().isNVPTX() && std::ranges::any_of(*module_, has_long_integer_block)) {
    static WithoutQuadraticPasses gate;
    context_->setOptPassGate(gate);
    callbacks.registerShouldRunOptionalPassCallback(
        [](llvm::StringRef pass, const llvm::Any&) { return gate.shouldRunPass(pass, {}); });
  }
  llvm::PassBuilder builder(&machine_.llvm(), {}, std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  const auto parse = [&](auto& passes, llvm::StringRef text) {
    if (llvm::Error error = builder.parsePassPipeline(passes, text))
      ir::bug(llvm::toString(std::move(error)));
  };
  for (llvm::Function* function : users_of_dot4(*module_)) {
    llvm::FunctionPassManager values;
    parse(values, "sroa,early-cse");
    if (effort_for(*function) != Effort::none)
      run_passes(*module_, [&] { values.run(*function, functions); });
    select_dot_products(*function, machine_.llvm());
    functions.clear(*function, {});
  }
  std::vector<llvm::Function*> spared;
  for (llvm::Function& function : *module_) {
    const Effort effort = function.isDeclaration() ? Effort::full : effort_for(function);
    // The CPU's own pipeline is hardly more than a cleanup.
    if (effort == Effort::full || (effort == Effort::cleanup && !machine_.llvm().getTargetTriple().isNVPTX()))
      continue;
    llvm::FunctionPassManager cheap;
    parse(cheap, effort == Effort::none ? "adce" : "sroa,early-cse,simplifycfg,adce");
    run_passes(*module_, [&] { cheap.run(function, functions); });
    function.removeFnAttr(llvm::Attribute::AlwaysInline);
    function.addFnAttr(llvm::Attribute::NoInline);
    function.addFnAttr(llvm::Attribute::OptimizeNone);
    if (effort == Effort::cleanup) spared.push_back(&function);
  }
  llvm::ModulePassManager passes;
  parse(passes, pipeline);
  run_passes(*module_, [&] { passes.run(*module_, modules); });
  for (llvm::Function* function : spared) function->removeFnAttr(llvm::Attribute::OptimizeNone);
  for (llvm::Function& function : *module_) {
    if (function.isDeclaration() || !machine_.llvm().getTargetTriple().isX86()) continue;
    if (machine_.llvm().getSubtargetImpl(function)->checkFeatures("+avx512f"))
      hide_constant_store_masks(function);
  }
}

std::string LlvmModule::to_text() const {
  if (lines_) return annotated_ir(*module_, *lines_);
  std::string text;
  llvm::raw_string_ostream stream(text);
  module_->print(stream, nullptr);
  return text;
}

std::string LlvmModule::to_assembly() {
  if (!lines_) return generate(false);
  machine_.llvm().Options.MCOptions.AsmVerbose = true;
  return annotated_assembly(*module_, *lines_, generate(false),
                            machine_.llvm().getMCAsmInfo()->getCommentString());
}

std::string LlvmModule::to_object() { return generate(true); }

std::string LlvmModule::generate(bool object) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  const auto kind = object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
  if (machine_.llvm().addPassesToEmitFile(passes, stream, nullptr, kind))
    ir::bug("LLVM cannot emit such a file");
  run_passes(*module_, [&] { passes.run(*module_); });
  return std::string(bytes);
}

}  // namespace kiln::codegen
