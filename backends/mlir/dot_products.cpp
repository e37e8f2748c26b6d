// Each processor multiplies bytes of certain signs only, and the rest are brought to those: flipping a byte's
// top bit moves it by 128, which a second product takes back out.
//
// x86 without VNNI has `pmaddubsw`, which saturates its 16-bit sums. It is used where the operands' known
// bits prove that it cannot, and as many products are then added in 16 bits as provably fit.

#include "backends/mlir/dot_products.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include <fmt/core.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/CodeGen/TargetSubtargetInfo.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/KnownBits.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Local.h>

namespace kiln::codegen {

namespace {

using llvm::Value;

constexpr llvm::StringLiteral prefix = "kiln.";
constexpr std::uint32_t top_bits = 0x8080'8080;

std::optional<ir::Op> dot4_in(const Value* value) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(value);
  if (call == nullptr || call->getCalledFunction() == nullptr) return std::nullopt;
  llvm::StringRef name = call->getCalledFunction()->getName();
  return name.consume_front(prefix) ? ir::find_call(name.split('.').first) : std::nullopt;
}

struct Bytes {
  Value* word;
  bool is_signed;
  unsigned max;  ///< Of any byte, read as unsigned. Below 128, the sign does not matter.

  bool can_be(bool wanted) const { return is_signed == wanted || max < 128; }
};

using Product = std::array<Bytes, 2>;

struct Sum {
  std::vector<Product> products;
  std::vector<Value*> others;
};

bool is_add(const Value* value) {
  const auto* instruction = llvm::dyn_cast<llvm::Instruction>(value);
  return instruction != nullptr && instruction->getOpcode() == llvm::Instruction::Add;
}

/// Whether nothing but an addition in its own block uses it.
bool is_partial(const Value* value) {
  const auto* instruction = llvm::dyn_cast<llvm::Instruction>(value);
  return instruction != nullptr && instruction->hasOneUse() && is_add(instruction->user_back()) &&
         instruction->user_back()->getParent() == instruction->getParent();
}

Sum terms_of(llvm::Instruction& root) {
  Sum sum;
  for (std::vector<Value*> pending = {&root}; !pending.empty();) {
    Value* term = pending.back();
    pending.pop_back();
    const std::optional<ir::Op> op = dot4_in(term);
    if ((term != &root && !is_partial(term)) || (!op && !is_add(term))) {
      sum.others.push_back(term);
      continue;
    }
    const auto operand = [&](unsigned which) { return llvm::cast<llvm::User>(term)->getOperand(which); };
    if (!op) {
      pending.insert(pending.end(), {operand(1), operand(0)});
      continue;
    }
    const auto bytes = [&](unsigned which) {
      const auto bits = computeKnownBits(operand(which), root.getDataLayout()).getMaxValue().getZExtValue();
      const auto max = std::max({bits & 0xff, bits >> 8 & 0xff, bits >> 16 & 0xff, bits >> 24});
      return Bytes{operand(which), ir::has_signed_bytes(*op, which), static_cast<unsigned>(max)};
    };
    sum.products.push_back({bytes(0), bytes(1)});
  }
  return sum;
}

class Selector {
 public:
  Selector(llvm::Instruction& root, const llvm::TargetSubtargetInfo& processor)
      : b_(&root), type_(root.getType()), processor_(processor) {
    if (const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type_)) lanes_ = vector->getNumElements();
  }

  Value* compute(const Sum& sum) {
    Value* total = llvm::Constant::getNullValue(type_);
    for (Value* other : sum.others) total = b_.CreateAdd(other, total);
    for (const Product& product : sum.products) total = add(total, product);
    return widen(total);
  }

 private:
  Value* add(Value* total, const Product& p) {
    const llvm::Triple& triple = processor_.getTargetTriple();
    if (triple.isNVPTX()) {
      const auto sign = [](const Bytes& bytes) { return bytes.is_signed ? 's' : 'u'; };
      return call(fmt::format("llvm.nvvm.idp4a.{}.{}", sign(p[0]), sign(p[1])), type_,
                  {p[0].word, p[1].word, total});
    }
    if (lanes_ < 4) return by_bytes(total, p);
    if (triple.isAArch64()) return has("dotprod") ? on_arm(total, p) : by_bytes(total, p);
    const unsigned widest = has("avx512bw") ? 16 : has("avx2") ? 8 : 4;
    register_lanes_ = std::min(lanes_, widest);
    if (has("avx512vnni") || (has("avxvnni") && register_lanes_ < 16)) return with_vnni(total, p);
    for (const Product& order : {p, Product{p[1], p[0]}}) {
      if (has("ssse3") && order[0].max < 128 && order[1].can_be(true)) return in_halves(total, order);
    }
    return by_pairs(total, p);
  }

  Value* on_arm(Value* total, const Product& p) {
    const auto with = [&](const char* name, Value* sum, Value* x, Value* y) {
      return by_registers({sum, x, y}, [&](llvm::ArrayRef<Value*> part) {
        return call(fmt::format("llvm.aarch64.neon.{}", name), part[0]->getType(),
                    {part[0], as(8, part[1]), as(8, part[2])});
      });
    };
    if (p[0].can_be(true) && p[1].can_be(true)) return with("sdot", total, p[0].word, p[1].word);
    if (p[1].can_be(false)) return with("udot", total, p[0].word, p[1].word);
    if (has("i8mm")) return with("usdot", total, p[0].word, p[1].word);
    return b_.CreateSub(with("sdot", total, b_.CreateXor(p[0].word, top_bits), p[1].word),
                        with("sdot", number(0), number(top_bits), p[1].word));
  }

  Value* with_vnni(Value* total, const Product& p) {
    const auto with = [&](Value* sum, Value* unsigned_bytes, Value* signed_bytes) {
      return by_registers({sum, unsigned_bytes, signed_bytes}, [&](llvm::ArrayRef<Value*> part) {
        return call(fmt::format("llvm.x86.avx512.vpdpbusd.{}", 32 * register_lanes_), part[0]->getType(),
                    {part[0], as(8, part[1]), as(8, part[2])});
      });
    };
    const auto& [x, y] = p;
    if (x.can_be(false) && y.can_be(true)) return with(total, x.word, y.word);
    if (y.can_be(false) && x.can_be(true)) return with(total, y.word, x.word);
    if (x.is_signed) {
      return b_.CreateSub(with(total, b_.CreateXor(x.word, top_bits), y.word),
                          with(number(0), number(top_bits), y.word));
    }
    return b_.CreateSub(with(total, x.word, b_.CreateXor(y.word, top_bits)),
                        with(number(0), x.word, number(top_bits)));
  }

  /// A product adds two terms to each half, and each is at least -128 times the unsigned byte.
  Value* in_halves(Value* total, const Product& p) {
    if (halves_max_ + p[0].max > 128) total = widen(total);
    Value* pairs =
        x86({"ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"}, 8, p[0].word, p[1].word);
    halves_ = halves_ == nullptr ? as(16, pairs) : b_.CreateAdd(halves_, as(16, pairs));
    halves_max_ += p[0].max;
    return total;
  }

  Value* widen(Value* total) {
    if (halves_ == nullptr) return total;
    halves_max_ = 0;
    return b_.CreateAdd(total, pmaddwd(std::exchange(halves_, nullptr), number(0x0001'0001)));
  }

  /// The even bytes, and then the odd ones, as 16-bit integers.
  Value* by_pairs(Value* total, const Product& p) {
    for (const bool is_odd : {false, true}) {
      const auto half = [&](const Bytes& bytes) {
        Value* high = is_odd ? as(16, bytes.word) : b_.CreateShl(as(16, bytes.word), 8);
        return bytes.is_signed ? b_.CreateAShr(high, 8) : b_.CreateLShr(high, 8);
      };
      Value* first = half(p[0]);
      total = b_.CreateAdd(total, pmaddwd(first, half(p[1])));
    }
    return total;
  }

  Value* by_bytes(Value* total, const Product& p) {
    for (std::uint64_t shift = 0; shift < 32; shift += 8) {
      const auto byte = [&](const Bytes& bytes) {
        Value* high = b_.CreateShl(bytes.word, shift);
        return bytes.is_signed ? b_.CreateAShr(high, 24) : b_.CreateLShr(high, 24);
      };
      Value* first = byte(p[0]);
      total = b_.CreateAdd(total, b_.CreateMul(first, byte(p[1])));
    }
    return total;
  }

  Value* pmaddwd(Value* x, Value* y) {
    return x86({"sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"}, 16, b_.CreateBitCast(x, type_),
               b_.CreateBitCast(y, type_));
  }

  /// The instruction that doubles elements of `bits` bits, by its names for 4, 8 and 16 lanes.
  Value* x86(const std::array<const char*, 3>& names, unsigned bits, Value* x, Value* y) {
    return by_registers({x, y}, [&](llvm::ArrayRef<Value*> part) {
      Value* result = call(fmt::format("llvm.x86.{}", names.at(register_lanes_ / 8)),
                           vector_of(2 * bits, part[0]), {as(bits, part[0]), as(bits, part[1])});
      return as(32, result);
    });
  }

  Value* by_registers(llvm::ArrayRef<Value*> operands,
                      llvm::function_ref<Value*(llvm::ArrayRef<Value*>)> apply) {
    if (lanes_ == register_lanes_) return apply(operands);
    std::vector<Value*> results;
    for (unsigned first = 0; first < lanes_; first += register_lanes_) {
      std::vector<Value*> part;
      for (Value* operand : operands)
        part.push_back(
            b_.CreateShuffleVector(operand, llvm::createSequentialMask(first, register_lanes_, 0)));
      results.push_back(apply(part));
    }
    return llvm::concatenateVectors(b_, results);
  }

  Value* call(const std::string& name, llvm::Type* result, llvm::ArrayRef<Value*> arguments) {
    return b_.CreateIntrinsic(result, llvm::Intrinsic::lookupIntrinsicID(name), arguments);
  }

  /// As large as `like`.
  llvm::Type* vector_of(unsigned bits, const Value* like) {
    const auto size = static_cast<unsigned>(like->getType()->getPrimitiveSizeInBits());
    return llvm::FixedVectorType::get(b_.getIntNTy(bits), size / bits);
  }
  Value* as(unsigned bits, Value* value) { return b_.CreateBitCast(value, vector_of(bits, value)); }
  Value* number(std::uint32_t value) const { return llvm::ConstantInt::get(type_, value); }
  bool has(const std::string& feature) const { return processor_.checkFeatures("+" + feature); }

  llvm::IRBuilder<> b_;
  llvm::Type* type_;
  const llvm::TargetSubtargetInfo& processor_;
  unsigned lanes_ = 1;
  unsigned register_lanes_ = 4;
  Value* halves_ = nullptr;  ///< 16-bit sums that the total does not have yet.
  unsigned halves_max_ = 0;  ///< The sum of the greatest unsigned bytes of the products in them.
};

}  // namespace

std::string dot4_placeholder(ir::Op op, unsigned lanes) {
  return fmt::format("{}{}.{}", prefix.data(), ir::info(op).name, lanes);
}

std::vector<llvm::Function*> users_of_dot4(llvm::Module& module) {
  std::vector<llvm::Function*> users;
  for (llvm::Function& function : module) {
    if (function.isDeclaration() && function.getName().starts_with(prefix)) {
      function.setDoesNotAccessMemory();
      function.setDoesNotThrow();
      function.setWillReturn();
    }
    if (llvm::any_of(llvm::instructions(function),
                     [](const auto& each) { return dot4_in(&each).has_value(); }))
      users.push_back(&function);
  }
  return users;
}

void select_dot_products(llvm::Function& function, const llvm::TargetMachine& machine) {
  llvm::SmallVector<llvm::WeakTrackingVH> replaced;
  for (llvm::Instruction& root : llvm::instructions(function)) {
    if (is_partial(&root) || (!is_add(&root) && !dot4_in(&root))) continue;
    const Sum sum = terms_of(root);
    if (sum.products.empty()) continue;
    root.replaceAllUsesWith(Selector(root, *machine.getSubtargetImpl(function)).compute(sum));
    replaced.emplace_back(&root);
  }
  llvm::RecursivelyDeleteTriviallyDeadInstructions(replaced);
}

}  // namespace kiln::codegen
