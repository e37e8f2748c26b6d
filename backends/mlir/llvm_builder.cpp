#include <mlir/IR/BuiltinOps.h>

#include "backends/mlir/llvm_dialect.h"
#include "ir/support/messages.h"

namespace kiln::codegen {

LlvmBuilder::LlvmBuilder(Unit& unit)
    : unit_(unit),
      builder_(std::make_unique<mlir::OpBuilder>(&unit.context())),
      location_(builder_->getUnknownLoc()) {
  unit.context().loadDialect<LLVM::LLVMDialect>();
  builder_->setInsertionPointToEnd(mlir::cast<mlir::ModuleOp>(unit.module()).getBody());
}

LlvmBuilder::~LlvmBuilder() = default;

mlir::OpBuilder& LlvmBuilder::raw() { return *builder_; }

Type LlvmBuilder::type(DType type) {
  if (type == f32) return builder_->getF32Type();
  if (type == f64) return builder_->getF64Type();
  return integer(type == boolean ? 1 : static_cast<unsigned>(size_of(type)) * 8);
}

Type LlvmBuilder::memory_type(DType element) { return type(element == boolean ? u8 : element); }

Type LlvmBuilder::integer(unsigned bits) { return builder_->getIntegerType(bits); }

Type LlvmBuilder::pointer(unsigned address_space) {
  return LLVM::LLVMPointerType::get(&unit_.context(), address_space);
}

Type LlvmBuilder::vector(Type element, unsigned lanes) {
  return lanes == 0 ? element : mlir::VectorType::get({lanes}, element);
}

unsigned LlvmBuilder::lanes_of(Type type) {
  const auto vector = mlir::dyn_cast<mlir::VectorType>(type);
  return vector ? static_cast<unsigned>(vector.getNumElements()) : 0;
}

Type LlvmBuilder::element_of(Type type) {
  const auto vector = mlir::dyn_cast<mlir::VectorType>(type);
  return vector ? vector.getElementType() : type;
}

mlir::Operation* LlvmBuilder::function(const std::string& name, const std::vector<Parameter>& parameters,
                                       bool exported,
                                       const std::function<void(const std::vector<Value>&)>& body) {
  const mlir::OpBuilder::InsertionGuard guard(*builder_);
  std::vector<Type> types;
  types.reserve(parameters.size());
  for (const Parameter& parameter : parameters) types.push_back(parameter.type);
  const auto signature = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(&unit_.context()), types);
  auto result =
      make<LLVM::LLVMFuncOp>(name, signature, exported ? LLVM::Linkage::External : LLVM::Linkage::Internal);
  result.setNoUnwind(true);
  if (!processor_.empty()) result.setTargetCpu(processor_);
  if (!features_.empty())
    result.setTargetFeaturesAttr(LLVM::TargetFeaturesAttr::get(&unit_.context(), features_));
  for (unsigned i = 0; i < parameters.size(); ++i) {
    if (parameters[i].noalias)
      result.setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(), builder_->getUnitAttr());
  }
  mlir::Block* entry = result.addEntryBlock(*builder_);
  region_ = &result.getBody();
  builder_->setInsertionPointToEnd(entry);
  describe(result, name);
  body({entry->args_begin(), entry->args_end()});
  make<LLVM::ReturnOp>(mlir::ValueRange());
  scope_ = {};
  locate({});
  return result;
}

const mlir::Block* LlvmBuilder::block() const { return builder_->getInsertionBlock(); }

void LlvmBuilder::use_processor(const Machine& machine) {
  processor_ = machine.processor();
  features_ = machine.features();
  has_fma_ = !machine.has("sse2") || machine.has("fma") || machine.has("fma4");
}

void LlvmBuilder::return_if(Value condition) {
  mlir::Block* const leave = new_block();
  mlir::Block* const stay = new_block();
  branch(condition, leave, stay, Odds::unlikely);
  builder_->setInsertionPointToEnd(leave);
  make<LLVM::ReturnOp>(mlir::ValueRange());
  builder_->setInsertionPointToEnd(stay);
}

std::vector<Value> LlvmBuilder::assembly(const std::string& text, const std::string& constraints, Type type,
                                         unsigned results, const std::vector<Value>& arguments,
                                         bool is_volatile) {
  const Type whole =
      results == 1 ? type : LLVM::LLVMStructType::getLiteral(&unit_.context(), std::vector(results, type));
  const Value all = make<LLVM::InlineAsmOp>(whole, mlir::ValueRange(arguments), text, constraints,
                                            is_volatile, false, LLVM::tailcallkind::TailCallKind::None,
                                            LLVM::AsmDialectAttr(), mlir::ArrayAttr())
                        .getRes();
  std::vector<Value> values(results, all);
  for (std::int64_t i = 0; results > 1 && i < results; ++i)
    values[i] = make<LLVM::ExtractValueOp>(all, llvm::ArrayRef(i));
  return values;
}

Value LlvmBuilder::global_word(const std::string& name) {
  mlir::OpBuilder top = mlir::OpBuilder::atBlockBegin(&unit_.module()->getRegion(0).front());
  return make<LLVM::AddressOfOp>(LLVM::GlobalOp::create(top, top.getUnknownLoc(), integer(32), false,
                                                        LLVM::Linkage::Internal, name,
                                                        top.getI32IntegerAttr(0), 4));
}

void LlvmBuilder::call(mlir::Operation* function, const std::vector<Value>& arguments) {
  make<LLVM::CallOp>(mlir::cast<LLVM::LLVMFuncOp>(function), mlir::ValueRange(arguments));
}

Value LlvmBuilder::call_library(const std::string& name, const std::vector<Value>& arguments) {
  auto module = mlir::cast<mlir::ModuleOp>(unit_.module());
  auto callee = module.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    mlir::OpBuilder top = mlir::OpBuilder::atBlockBegin(module.getBody());
    callee = LLVM::LLVMFuncOp::create(
        top, top.getUnknownLoc(), name,
        LLVM::LLVMFunctionType::get(arguments[0].getType(),
                                    llvm::to_vector(mlir::ValueRange(arguments).getTypes())));
  }
  return make<LLVM::CallOp>(callee, mlir::ValueRange(arguments)).getResult();
}

Value LlvmBuilder::intrinsic(const std::string& name, Type result, const std::vector<Value>& arguments) {
  const mlir::StringAttr callee = builder_->getStringAttr(name);
  if (result) return make<LLVM::CallIntrinsicOp>(result, callee, mlir::ValueRange(arguments))->getResult(0);
  make<LLVM::CallIntrinsicOp>(callee, mlir::ValueRange(arguments));
  return {};
}

Value LlvmBuilder::constant(Scalar value, unsigned lanes) {
  const Type element = type(value.type());
  if (mlir::isa<mlir::IntegerType>(element)) {
    return number(vector(element, lanes), static_cast<std::int64_t>(value.bits()));
  }
  const llvm::APFloat real(mlir::cast<mlir::FloatType>(element).getFloatSemantics(),
                           llvm::APInt(element.getIntOrFloatBitWidth(), value.bits()));
  return splat(make<LLVM::ConstantOp>(element, builder_->getFloatAttr(element, real)), lanes);
}

Value LlvmBuilder::number(Type type, std::int64_t value) {
  const Type element = element_of(type);
  const llvm::APInt bits =
      llvm::APInt(64, static_cast<std::uint64_t>(value)).sextOrTrunc(element.getIntOrFloatBitWidth());
  if (element == type) return make<LLVM::ConstantOp>(type, builder_->getIntegerAttr(type, bits));
  return make<LLVM::ConstantOp>(type, mlir::DenseElementsAttr::get(mlir::cast<mlir::ShapedType>(type), bits));
}

Value LlvmBuilder::ramp(Type element, unsigned lanes, std::int64_t stride) {
  std::vector<llvm::APInt> values;
  values.reserve(lanes);
  for (std::uint64_t lane = 0; lane < lanes; ++lane) {
    values.push_back(
        llvm::APInt(64, lane * static_cast<std::uint64_t>(stride)).trunc(element.getIntOrFloatBitWidth()));
  }
  const auto type = mlir::cast<mlir::ShapedType>(vector(element, lanes));
  return make<LLVM::ConstantOp>(type, mlir::DenseElementsAttr::get(type, values));
}

Value LlvmBuilder::zero(Type type) { return make<LLVM::ZeroOp>(type); }

Value LlvmBuilder::splat(Value scalar, unsigned lanes) {
  if (lanes == 0) return scalar;
  const Value empty = make<LLVM::PoisonOp>(vector(scalar.getType(), lanes));
  return shuffle(insert(empty, scalar, number(integer(32), 0)), empty, std::vector<int>(lanes, 0));
}

Value LlvmBuilder::extract(Value vector, Value lane) { return make<LLVM::ExtractElementOp>(vector, lane); }

Value LlvmBuilder::insert(Value vector, Value scalar, Value lane) {
  return make<LLVM::InsertElementOp>(vector, scalar, lane);
}

Value LlvmBuilder::shuffle(Value a, Value b, const std::vector<int>& picks) {
  return make<LLVM::ShuffleVectorOp>(a, b, llvm::ArrayRef<int>(picks));
}

Value LlvmBuilder::stack(Type type, std::uint64_t count, unsigned alignment) {
  const mlir::OpBuilder::InsertionGuard guard(*builder_);
  builder_->setInsertionPointToStart(&region_->front());
  return make<LLVM::AllocaOp>(pointer(), type, number(integer(64), static_cast<std::int64_t>(count)),
                              alignment);
}

Value LlvmBuilder::offset(Value address, Type element, Value index) {
  return make<LLVM::GEPOp>(like(address.getType(), index), element, address, mlir::ValueRange(index));
}

Value LlvmBuilder::offset(Value address, Type element, std::int64_t index) {
  return index == 0 ? address : offset(address, element, number(integer(64), index));
}

Value LlvmBuilder::load(Type type, Value address, unsigned alignment) {
  return make<LLVM::LoadOp>(type, address, alignment);
}

Value LlvmBuilder::poll(Value address) { return make<LLVM::LoadOp>(integer(32), address, 4, true); }

void LlvmBuilder::store(Value value, Value address, unsigned alignment) {
  make<LLVM::StoreOp>(value, address, alignment);
}

void LlvmBuilder::stream(Value value, Value address, unsigned alignment) {
  make<LLVM::StoreOp>(value, address, alignment).setNontemporal(true);
}

Value LlvmBuilder::is_aligned(Value address, unsigned alignment) {
  const Type word = integer(64);
  return compare(Compare::eq, bit_and(make<LLVM::PtrToIntOp>(word, address), number(word, alignment - 1)),
                 zero(word));
}

Value LlvmBuilder::masked_load(Type type, Value address, Value mask, unsigned alignment) {
  return make<LLVM::MaskedLoadOp>(type, address, mask, zero(type),
                                  builder_->getI32IntegerAttr(static_cast<int>(alignment)), mlir::UnitAttr());
}

void LlvmBuilder::masked_store(Value value, Value address, Value mask, unsigned alignment) {
  make<LLVM::MaskedStoreOp>(value, address, mask, alignment);
}

Value LlvmBuilder::freeze(Value value) { return make<LLVM::FreezeOp>(value); }

Value LlvmBuilder::gather(Type type, Value addresses, unsigned alignment) {
  const Value every = number(like(integer(1), addresses), 1);
  return make<LLVM::masked_gather>(type, addresses, every, mlir::ValueRange(), alignment);
}

void LlvmBuilder::scatter(Value value, Value addresses, unsigned alignment) {
  make<LLVM::masked_scatter>(value, addresses, number(like(integer(1), addresses), 1), alignment);
}

Value LlvmBuilder::to_memory(Value value, DType type) {
  return type == boolean ? resize(value, integer(8)) : value;
}

Value LlvmBuilder::from_memory(Value value, DType type) {
  return type == boolean ? compare(Compare::ne, value, zero(value.getType())) : value;
}

Value LlvmBuilder::atomic(ir::Op op, DType type, Value address, const std::vector<Value>& operands,
                          const std::string& scope) {
  using Kind = LLVM::AtomicBinOp;
  constexpr auto relaxed = LLVM::AtomicOrdering::monotonic;
  const auto update = [&](Kind kind) -> Value {
    return make<LLVM::AtomicRMWOp>(kind, address, operands[0], relaxed, llvm::StringRef(scope));
  };
  switch (op) {
    case ir::Op::atomic_add: return update(is_float(type) ? Kind::fadd : Kind::add);
    case ir::Op::atomic_min: return update(is_signed(type) ? Kind::min : Kind::umin);
    case ir::Op::atomic_max: return update(is_signed(type) ? Kind::max : Kind::umax);
    case ir::Op::atomic_and: return update(Kind::_and);
    case ir::Op::atomic_or: return update(Kind::_or);
    case ir::Op::atomic_xor: return update(Kind::_xor);
    case ir::Op::atomic_exchange: return update(Kind::xchg);
    case ir::Op::atomic_compare_exchange: {
      const Value pair = make<LLVM::AtomicCmpXchgOp>(address, operands[0], operands[1], relaxed, relaxed,
                                                     llvm::StringRef(scope));
      return make<LLVM::ExtractValueOp>(pair, llvm::ArrayRef<std::int64_t>{0});
    }
    default: ir::bug("`" + std::string(ir::info(op).name) + "` is not an atomic");
  }
}

mlir::Block* LlvmBuilder::new_block(const std::vector<Type>& arguments) {
  const mlir::OpBuilder::InsertionGuard guard(*builder_);
  return builder_->createBlock(region_, region_->end(), arguments,
                               std::vector<mlir::Location>(arguments.size(), builder_->getUnknownLoc()));
}

void LlvmBuilder::branch(Value condition, mlir::Block* taken, mlir::Block* other, Odds odds) {
  constexpr std::uint32_t heavy = 2000;
  std::optional<std::pair<std::uint32_t, std::uint32_t>> weights;
  if (odds != Odds::even) weights = odds == Odds::likely ? std::pair(heavy, 1U) : std::pair(1U, heavy);
  make<LLVM::CondBrOp>(condition, taken, mlir::ValueRange(), other, mlir::ValueRange(), weights);
}

void LlvmBuilder::if_(Value condition, const Body& then, const Body& otherwise, Odds odds) {
  const auto without_value = [](const Body& body) {
    return [&body] {
      if (body) body();
      return Value();
    };
  };
  choose(condition, without_value(then), without_value(otherwise), odds);
}

Value LlvmBuilder::choose(Value condition, const std::function<Value()>& then,
                          const std::function<Value()>& otherwise, Odds odds) {
  mlir::Block* const taken = new_block();
  mlir::Block* const other = new_block();
  mlir::Block* join = nullptr;
  branch(condition, taken, other, odds);
  for (mlir::Block* const arm : {taken, other}) {
    builder_->setInsertionPointToEnd(arm);
    const Value result = arm == taken ? then() : otherwise();
    if (join == nullptr) join = result ? new_block({result.getType()}) : new_block();
    make<LLVM::BrOp>(result ? mlir::ValueRange(result) : mlir::ValueRange(), join);
  }
  builder_->setInsertionPointToEnd(join);
  return join->getNumArguments() == 0 ? Value() : join->getArgument(0);
}

void LlvmBuilder::repeat(const std::function<Value()>& body) {
  mlir::Block* const top = new_block();
  make<LLVM::BrOp>(mlir::ValueRange(), top);
  builder_->setInsertionPointToEnd(top);
  const Value again = body();
  mlir::Block* const after = new_block();
  branch(again, top, after, Odds::even);
  builder_->setInsertionPointToEnd(after);
}

void LlvmBuilder::for_(Value lo, Value hi, Value step, bool is_signed,
                       const std::function<Value(Value)>& body) {
  const Compare less = is_signed ? Compare::slt : Compare::ult;
  if_(compare(less, lo, hi), [&] {
    // Another trip follows each counter below this, so no test is made on a counter that has wrapped.
    const Value limit = select(compare(Compare::uge, sub(hi, lo), step), sub(hi, step), lo);
    const Value next = stack(lo.getType());
    store(lo, next);
    repeat([&] {
      const Value counter = load(lo.getType(), next);
      const Value stop = body(counter);
      store(add(counter, step), next);
      const Value more = compare(less, counter, limit);
      return stop ? bit_and(more, bit_not(stop)) : more;
    });
  });
}

void LlvmBuilder::times(std::uint32_t count, const std::function<void(Value)>& body) {
  const Type word = integer(32);
  if (count == 1) return body(number(word, 0));
  for_(number(word, 0), number(word, count), number(word, 1), false, [&](Value counter) {
    body(counter);
    return Value();
  });
}

}  // namespace kiln::codegen
