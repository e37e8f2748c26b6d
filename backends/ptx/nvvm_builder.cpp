#include "backends/ptx/nvvm_builder.h"

#include <fmt/core.h>
#include <mlir/Dialect/LLVMIR/NVVMDialect.h>
#include <mlir/IR/Builders.h>
#include <mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h>

namespace kiln::ptx {

namespace {

namespace LLVM = mlir::LLVM;
namespace NVVM = mlir::NVVM;

template <class Operation, class... Args>
Operation create(NvvmBuilder& builder, Args&&... args) {
  return Operation::create(builder.raw(), builder.location(), std::forward<Args>(args)...);
}

}  // namespace

NvvmBuilder::NvvmBuilder(codegen::Unit& unit) : LlvmBuilder(unit), module_(unit.module()) {
  mlir::registerNVVMDialectTranslation(unit.context());
  unit.context().loadDialect<NVVM::NVVMDialect>();
}

void NvvmBuilder::entry(const std::string& name, std::uint32_t threads,
                        const std::vector<Parameter>& parameters,
                        const std::function<void(const std::vector<mlir::Value>&)>& body) {
  mlir::Operation* const kernel = function(name, parameters, true, body);
  kernel->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), raw().getUnitAttr());
  kernel->setAttr(NVVM::NVVMDialect::getReqntidAttrName(),
                  raw().getDenseI32ArrayAttr({static_cast<std::int32_t>(threads), 1, 1}));
}

mlir::Value NvvmBuilder::thread_index(std::uint32_t threads) {
  return create<NVVM::ThreadIdXOp>(*this, integer(32),
                                   LLVM::ConstantRangeAttr::get(raw().getContext(), 32, 0, threads));
}

mlir::Value NvvmBuilder::block_index(unsigned axis) {
  if (axis == 0) return create<NVVM::BlockIdXOp>(*this, integer(32));
  if (axis == 1) return create<NVVM::BlockIdYOp>(*this, integer(32));
  return create<NVVM::BlockIdZOp>(*this, integer(32));
}

void NvvmBuilder::barrier() { create<NVVM::Barrier0Op>(*this); }

mlir::Value NvvmBuilder::exchange(mlir::Value value, mlir::Value source, unsigned run, bool flips,
                                  mlir::Value members) {
  constexpr unsigned warp = 32;
  const mlir::Type word = integer(32);
  // The bits of a lane that name its run, and above which lane a source is out of range.
  const mlir::Value bounds = number(word, (warp - run) << 8 | (warp - 1));
  const auto move = [&](mlir::Value bits) -> mlir::Value {
    return create<NVVM::ShflOp>(*this, word, members, bits, source, bounds,
                                flips ? NVVM::ShflKind::bfly : NVVM::ShflKind::idx, mlir::UnitAttr());
  };
  if (value.getType().getIntOrFloatBitWidth() == 32)
    return bitcast(move(bitcast(value, word)), value.getType());
  mlir::Value halves = bitcast(value, vector(word, 2));
  for (const int half : {0, 1})
    halves = insert(halves, move(extract(halves, number(word, half))), number(word, half));
  return bitcast(halves, value.getType());
}

mlir::Value NvvmBuilder::opaque(mlir::Value value) {
  const bool is_long = value.getType().isInteger(64);
  return assembly(is_long ? "mov.b64 $0, $1;" : "mov.b32 $0, $1;", is_long ? "=l,l" : "=r,r", value.getType(),
                  1, {value})[0];
}

mlir::Value NvvmBuilder::load_whole(mlir::Type type, mlir::Value address, unsigned alignment,
                                    bool is_unchanging) {
  auto result = create<LLVM::LoadOp>(*this, type, address, alignment);
  result.setInvariant(is_unchanging);
  // LLVM splits a vector's load if only its elements are used, unless this stands between.
  return lanes_of(type) == 0 ? mlir::Value(result) : freeze(result);
}

std::vector<mlir::Value> NvvmBuilder::four(const std::string& name, mlir::Type type,
                                           const std::vector<mlir::Value>& arguments) {
  const mlir::Value all =
      intrinsic(name, LLVM::LLVMStructType::getLiteral(raw().getContext(), std::vector(4, type)), arguments);
  std::vector<mlir::Value> parts(4);
  for (std::int64_t i = 0; i < 4; ++i) parts[i] = create<LLVM::ExtractValueOp>(*this, all, llvm::ArrayRef(i));
  return parts;
}

std::vector<mlir::Value> NvvmBuilder::matrix_load(mlir::Value address, bool transposed) {
  return four(fmt::format("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{}.b16", transposed ? ".trans" : ""),
              integer(32), {address});
}

std::vector<mlir::Value> NvvmBuilder::matrix_step(std::vector<mlir::Value> operands, DType left,
                                                  DType right) {
  for (std::size_t i = 0; left == f16 && i < 6; ++i)
    operands[i] = bitcast(operands[i], vector(raw().getF16Type(), 2));
  const auto byte = [](DType type) { return type == i8 ? ".s8" : ".u8"; };
  const std::string kind = left == f16 ? "k16.row.col.f32.f32"
                           : left == bf16
                               ? "k16.row.col.bf16"
                               : fmt::format("k32.row.col{}{}", byte(left), left == right ? "" : byte(right));
  return four("llvm.nvvm.mma.m16n8" + kind, operands.back().getType(), operands);
}

mlir::Value NvvmBuilder::approximate_exp2(mlir::Value value) {
  return intrinsic("llvm.nvvm.ex2.approx.ftz", value.getType(), {value});
}

mlir::Value NvvmBuilder::round_to_bf16(mlir::Value value) {
  return bitcast(create<LLVM::FPTruncOp>(*this, raw().getBF16Type(), value), integer(16));
}

mlir::Value NvvmBuilder::round_pair(DType half, const std::vector<mlir::Value>& values) {
  const mlir::Type pair = vector(half == f16 ? raw().getF16Type() : raw().getBF16Type(), 2);
  return bitcast(intrinsic(fmt::format("llvm.nvvm.ff2{}x2.rn", name_of(half)), pair, {values[1], values[0]}),
                 integer(32));
}

void NvvmBuilder::copy_async(mlir::Value to, mlir::Value from, unsigned bytes, mlir::Value condition) {
  // Only the widest can go past the first-level cache.
  const std::string name =
      fmt::format("llvm.nvvm.cp.async.{}.shared.global.{}", bytes == 16 ? "cg" : "ca", bytes);
  condition ? intrinsic(name + ".s", {}, {to, from, select(condition, constant(bytes), constant(0U))})
            : intrinsic(name, {}, {to, from});
}

void NvvmBuilder::wait_for_copies() { intrinsic("llvm.nvvm.cp.async.wait.all", {}, {}); }

void NvvmBuilder::fence_for_warpgroups() { intrinsic("llvm.nvvm.fence.proxy.async.shared_cta", {}, {}); }

mlir::Value NvvmBuilder::shared_address(mlir::Value pointer) {
  return create<LLVM::PtrToIntOp>(*this, integer(32), pointer);
}

mlir::Value NvvmBuilder::static_shared(const std::string& name, std::uint64_t bytes, unsigned alignment) {
  return declare_shared(name, bytes, alignment, false);
}

mlir::Value NvvmBuilder::dynamic_shared(unsigned alignment) {
  return declare_shared("dynamic", 0, alignment, true);
}

mlir::Value NvvmBuilder::declare_shared(const std::string& name, std::uint64_t bytes, unsigned alignment,
                                        bool dynamic) {
  mlir::OpBuilder top = mlir::OpBuilder::atBlockBegin(&module_->getRegion(0).front());
  const auto global = LLVM::GlobalOp::create(
      top, top.getUnknownLoc(), LLVM::LLVMArrayType::get(integer(8), bytes), false,
      dynamic ? LLVM::Linkage::External : LLVM::Linkage::Internal,
      "shared_" + std::to_string(shared_count_++) + "_" + name, mlir::Attribute(), alignment, shared_space);
  return create<LLVM::AddressOfOp>(*this, global);
}

}  // namespace kiln::ptx
