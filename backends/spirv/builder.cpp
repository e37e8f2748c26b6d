#include "backends/spirv/builder.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include <llvm/ADT/StringExtras.h>
#include <mlir/Dialect/SPIRV/IR/SPIRVDialect.h>
#include <mlir/Dialect/SPIRV/IR/SPIRVOps.h>
#include <mlir/Target/SPIRV/Serialization.h>

#include "backends/spirv/debug_info.h"
#include "ir/support/messages.h"

namespace kiln::spirv {

namespace {

namespace spv = mlir::spirv;
using spv::Capability;
using spv::Extension;
using spv::StorageClass;

spv::PointerType pointer_type(Value pointer) { return mlir::cast<spv::PointerType>(pointer.getType()); }

bool is_shared(Value pointer) { return pointer_type(pointer).getStorageClass() == StorageClass::Workgroup; }

/// The start of `text`, as part of an identifier that GLSL accepts.
std::string plain(std::string_view text) {
  std::string name;
  for (const char c : text.substr(0, 48)) {
    if (llvm::isAlnum(c)) {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  return name;
}

}  // namespace

struct Builder::State {
  codegen::Unit& unit;
  Profile profile;
  mlir::OpBuilder b{&unit.context()};
  mlir::Location loc = b.getUnknownLoc();
  spv::ModuleOp module = {};
  std::set<Feature> features = {};
  std::set<Capability> capabilities = {Capability::Shader};
  std::set<Extension> extensions = {};
  std::unordered_map<std::string, int> name_uses = {};
  const SourceLines* lines = unit.line_info().lines.get();
  DebugInfo debug = {};

  struct EntryPoint {
    spv::FuncOp function = {};
    std::map<std::pair<DType, std::uint64_t>, Value> constants = {};
    std::map<BuiltIn, Value> built_ins = {};
    std::vector<mlir::Attribute> inputs = {};
    std::set<DType> floats = {};
    int depth = 0;
    int deepest = 0;
  } entry = {};

  void need(Feature feature) {
    features.insert(feature);
    switch (feature) {
      case Feature::int8: capabilities.insert(Capability::Int8); break;
      case Feature::int16: capabilities.insert(Capability::Int16); break;
      case Feature::int64: capabilities.insert(Capability::Int64); break;
      case Feature::float64: capabilities.insert(Capability::Float64); break;
      case Feature::storage16: capabilities.insert(Capability::StorageBuffer16BitAccess); break;
      case Feature::storage8:
        capabilities.insert(Capability::StorageBuffer8BitAccess);
        extensions.insert(Extension::SPV_KHR_8bit_storage);
        break;
      case Feature::buffer_float_add:
      case Feature::shared_float_add:
        capabilities.insert(Capability::AtomicFloat32AddEXT);
        extensions.insert(Extension::SPV_EXT_shader_atomic_float_add);
        break;
      case Feature::buffer_atomics64:
      case Feature::shared_atomics64: capabilities.insert(Capability::Int64Atomics); break;
      case Feature::float16: capabilities.insert(Capability::Float16); break;
      case Feature::memory_model:
        capabilities.insert(Capability::VulkanMemoryModel);
        extensions.insert(Extension::SPV_KHR_vulkan_memory_model);
        break;
      case Feature::cooperative_matrix:
        capabilities.insert(Capability::CooperativeMatrixKHR);
        extensions.insert(Extension::SPV_KHR_cooperative_matrix);
        break;
      case Feature::integer_dot:
        capabilities.insert({Capability::DotProduct, Capability::DotProductInput4x8BitPacked});
        extensions.insert(Extension::SPV_KHR_integer_dot_product);
        break;
      case Feature::full_subgroups: capabilities.insert(Capability::GroupNonUniform); break;
      default: break;
    }
  }

  bool has_vulkan_model() const { return features.contains(Feature::memory_model); }

  spv::Scope scope_of(Value pointer) const {
    // In Vulkan's model the scope of the device is a feature, and kiln uses one queue.
    return is_shared(pointer)   ? spv::Scope::Workgroup
           : has_vulkan_model() ? spv::Scope::QueueFamily
                                : spv::Scope::Device;
  }

  /// In Vulkan's model a barrier orders only the accesses that say so.
  spv::MemoryAccessAttr access_of(Value pointer) {
    const bool is_common =
        is_shared(pointer) || pointer_type(pointer).getStorageClass() == StorageClass::StorageBuffer;
    if (!has_vulkan_model() || !is_common) return {};
    return b.getAttr<spv::MemoryAccessAttr>(spv::MemoryAccess::NonPrivatePointer);
  }

  mlir::Type matrix_type(DType type, std::uint32_t rows, std::uint32_t columns,
                         spv::CooperativeMatrixUseKHR use) {
    need(Feature::cooperative_matrix);
    if (type == f16) need(Feature::float16);
    const mlir::Type element =
        type == f16 ? b.getF16Type() : packed_type({type}, Feature::int8, Feature::int16);
    return spv::CooperativeMatrixType::get(element, rows, columns, spv::Scope::Subgroup, use);
  }

  mlir::Type value_type(DType type) {
    if (type == boolean) return b.getI1Type();
    if (size_of(type) == 8) need(type == f64 ? Feature::float64 : Feature::int64);
    if (type != f32 && type != f64) return size_of(type) == 8 ? b.getI64Type() : b.getI32Type();
    entry.floats.insert(type);
    return type == f32 ? b.getF32Type() : b.getF64Type();
  }

  mlir::Type packed_type(Element element, Feature for_8_bits, Feature for_16_bits) {
    const auto bytes = static_cast<unsigned>(size_of(element.type));
    if (bytes < 4) need(bytes == 1 ? for_8_bits : for_16_bits);
    const mlir::Type scalar = bytes < 4 ? b.getIntegerType(8 * bytes) : value_type(element.type);
    return element.width == 1 ? scalar : mlir::VectorType::get({element.width}, scalar);
  }

  /// From the form that a scalar has in memory to that of a value, and back.
  Value unpacked(Builder& builder, DType type, Value held) {
    if (held.getType() == value_type(type)) return held;
    const Value wide = builder.op("UConvert", u32, {held});
    return type == boolean ? builder.op("INotEqual", boolean, {wide, builder.word(0)}) : wide;
  }

  Value packed(Builder& builder, mlir::Type held, Value value) {
    if (held == value.getType()) return value;
    if (value.getType().isInteger(1))
      value = builder.op("Select", u32, {value, builder.word(1), builder.word(0)});
    return spv::UConvertOp::create(b, loc, held, value);
  }

  Value hoist(const std::function<Value()>& make) {
    const mlir::OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(entry.function.front().getTerminator());
    const mlir::Location outer = std::exchange(loc, entry.function.getLoc());
    const Value value = make();
    loc = outer;
    return value;
  }

  /// Declares a global, and returns its address. The dot keeps its symbol apart from every entry point's.
  Value global(const std::string& name, DebugInfo::Global shown, mlir::Type type, StorageClass storage,
               const std::function<void(spv::GlobalVariableOp)>& decorate = {}) {
    const int uses = name_uses[name]++;
    const std::string symbol = uses == 0 ? name : name + "." + std::to_string(uses);
    if (lines != nullptr) debug.globals.emplace(symbol, std::move(shown));
    mlir::OpBuilder outside(entry.function);
    auto variable = spv::GlobalVariableOp::create(outside, loc, spv::PointerType::get(type, storage), symbol,
                                                  mlir::FlatSymbolRefAttr());
    if (decorate) decorate(variable);
    return hoist([&] { return spv::AddressOfOp::create(b, loc, variable).getResult(); });
  }

  Value local(mlir::Type type) {
    const auto pointer = spv::PointerType::get(type, StorageClass::Function);
    return hoist([&] {
      return spv::VariableOp::create(b, loc, pointer, StorageClass::Function, Value()).getResult();
    });
  }

  mlir::Type block_of(llvm::ArrayRef<mlir::Type> types, llvm::ArrayRef<std::uint32_t> offsets,
                      BufferUse use) {
    std::vector<spv::StructType::MemberDecorationInfo> member;
    if (use == BufferUse::read) member.emplace_back(0, spv::Decoration::NonWritable, b.getUnitAttr());
    if (use == BufferUse::exchange && !has_vulkan_model())
      member.emplace_back(0, spv::Decoration::Coherent, b.getUnitAttr());
    const spv::StructType::StructDecorationInfo block(spv::Decoration::Block, b.getUnitAttr());
    if (lines == nullptr) return spv::StructType::get(types, offsets, member, {block});
    // Names belong to the type, so each block needs its own.
    auto own =
        spv::StructType::getIdentified(b.getContext(), "block " + std::to_string(debug.globals.size()));
    if (mlir::failed(own.trySetBody(types, offsets, member, {block}))) ir::bug("two blocks have one name");
    return own;
  }

  /// Runs `body` at the end of `block`, one level deeper.
  void nest(mlir::Block* block, const Body& body) {
    b.setInsertionPointToEnd(block);
    entry.deepest = std::max(entry.deepest, ++entry.depth);
    body();
    --entry.depth;
  }

  void set_float_modes() {
    std::set<std::pair<spv::ExecutionMode, int>> declared;
    const auto set = [&](spv::ExecutionMode mode, Capability capability, const std::set<int>& widths) {
      for (const int width : widths) {
        capabilities.insert(capability);
        extensions.insert(Extension::SPV_KHR_float_controls);
        if (declared.emplace(mode, width).second)
          spv::ExecutionModeOp::create(b, loc, entry.function, mode, {width});
      }
    };
    for (const DType type : entry.floats) {
      const FloatModes& modes = type == f32 ? profile.f32 : profile.f64;
      need(type == f32 ? Feature::specials32 : Feature::specials64);
      set(spv::ExecutionMode::SignedZeroInfNanPreserve, Capability::SignedZeroInfNanPreserve,
          {type == f32 ? 32 : 64});
      set(spv::ExecutionMode::DenormPreserve, Capability::DenormPreserve, modes.preserve_subnormals);
      set(spv::ExecutionMode::RoundingModeRTE, Capability::RoundingModeRTE, modes.round_to_even);
    }
  }
};

Builder::Builder(codegen::Unit& unit, const Profile& profile) : state_(new State{unit, profile}) {
  State& s = *state_;
  unit.context().loadDialect<spv::SPIRVDialect>();
  s.b.setInsertionPointToEnd(&unit.module()->getRegion(0).front());
  s.module = spv::ModuleOp::create(s.b, s.loc, spv::AddressingModel::Logical, spv::MemoryModel::GLSL450);
}

Builder::~Builder() = default;

const Profile& Builder::profile() const { return state_->profile; }

void Builder::use_vulkan_memory_model() {
  state_->need(Feature::memory_model);
  state_->module.setMemoryModel(spv::MemoryModel::Vulkan);
}

int Builder::entry_point(const std::string& name, const std::array<std::uint32_t, 3>& workgroup,
                         const Body& body) {
  State& s = *state_;
  s.b.setInsertionPointToEnd(s.module.getBody());
  s.entry = {.function = spv::FuncOp::create(s.b, s.loc, name, s.b.getFunctionType({}, {}))};
  mlir::Block* prologue = s.entry.function.addEntryBlock();
  mlir::Block* code = s.entry.function.addBlock();
  s.b.setInsertionPointToEnd(prologue);
  spv::BranchOp::create(s.b, s.loc, code);
  s.b.setInsertionPointToEnd(code);
  body();
  spv::ReturnOp::create(s.b, s.loc);

  s.b.setInsertionPointToEnd(s.module.getBody());
  spv::EntryPointOp::create(s.b, s.loc, spv::ExecutionModel::GLCompute, s.entry.function, s.entry.inputs);
  const std::vector<std::int32_t> size(workgroup.begin(), workgroup.end());
  spv::ExecutionModeOp::create(s.b, s.loc, s.entry.function, spv::ExecutionMode::LocalSize, size);
  s.set_float_modes();
  return s.entry.deepest;
}

std::set<Feature> Builder::finish() {
  State& s = *state_;
  const std::vector capabilities(s.capabilities.begin(), s.capabilities.end());
  std::vector extensions(s.extensions.begin(), s.extensions.end());
  // MLIR writes no lines without it. They need none, and `DebugInfo::resolve` takes it out.
  if (s.lines != nullptr) extensions.push_back(spv::Extension::SPV_KHR_non_semantic_info);
  s.module.setVceTripleAttr(
      spv::VerCapExtAttr::get(spv::Version::V_1_3, capabilities, extensions, s.b.getContext()));
  s.unit.verify();
  return s.features;
}

std::vector<std::uint32_t> Builder::serialize() const {
  llvm::SmallVector<std::uint32_t, 0> words;
  if (mlir::failed(spv::serialize(state_->module, words, {.emitDebugInfo = state_->lines != nullptr}))) {
    ir::bug("MLIR could not write SPIR-V: " + state_->unit.diagnostics());
  }
  if (state_->lines != nullptr) return state_->debug.resolve({words.data(), words.size()}, *state_->lines);
  return {words.begin(), words.end()};
}

void Builder::locate(ir::Span where) {
  State& s = *state_;
  if (s.lines == nullptr || where.line == 0) return;
  s.loc = mlir::FileLineColLoc::get(s.b.getContext(), "", static_cast<unsigned>(s.debug.places.size()), 0);
  s.debug.places.push_back(where);
}

void Builder::name(Value value, const std::string& name) {
  State& s = *state_;
  mlir::Operation* const op = value.getDefiningOp();
  const auto at = mlir::dyn_cast<mlir::FileLineColLoc>(op->getLoc());
  if (!at || at.getColumn() != 0 || name.empty() || mlir::isa<spv::ConstantOp>(op)) return;
  op->setLoc(
      mlir::FileLineColLoc::get(at.getFilename(), at.getLine(), static_cast<unsigned>(s.debug.names.size())));
  s.debug.names.push_back(name);
}

void Builder::name(Value value, ir::Op id, unsigned axis) {
  if (state_->lines != nullptr)
    name(value, state_->lines->name_of(state_->entry.function.getName(), id, axis));
}

Value Builder::hoist(const std::function<Value()>& make) { return state_->hoist(make); }

Value Builder::constant(Scalar value) {
  State& s = *state_;
  Value& known = s.entry.constants[{value.type(), value.bits()}];
  if (known) return known;
  const mlir::Type type = s.value_type(value.type());
  const llvm::APInt bits(type.getIntOrFloatBitWidth(), value.bits());
  mlir::Attribute attribute;
  if (auto real = mlir::dyn_cast<mlir::FloatType>(type)) {
    attribute = s.b.getFloatAttr(type, llvm::APFloat(real.getFloatSemantics(), bits));
  } else {
    attribute = s.b.getIntegerAttr(type, bits);
  }
  return known = hoist([&] { return spv::ConstantOp::create(s.b, s.loc, type, attribute).getResult(); });
}

Value Builder::op(std::string_view name, DType result, const std::vector<Value>& operands) {
  State& s = *state_;
  mlir::OperationState state(s.loc, "spirv." + std::string(name));
  state.addOperands(operands);
  state.addTypes(s.value_type(result));
  const bool only_moves = name == "Bitcast" || name == "Select";
  if (!only_moves && (result == f32 || result == f64))
    state.addAttribute("no_contraction", s.b.getUnitAttr());
  return s.b.create(state)->getResult(0);
}

Value Builder::mul_hi(bool is_signed, Value a, Value b) {
  State& s = *state_;
  const Value halves = is_signed ? spv::SMulExtendedOp::create(s.b, s.loc, a, b).getResult()
                                 : spv::UMulExtendedOp::create(s.b, s.loc, a, b).getResult();
  return spv::CompositeExtractOp::create(s.b, s.loc, halves, llvm::ArrayRef<std::int32_t>{1});
}

Value Builder::dot4(ir::Op op, Value a, Value b) {
  State& s = *state_;
  s.need(Feature::integer_dot);
  const auto packed =
      spv::PackedVectorFormatAttr::get(s.b.getContext(), spv::PackedVectorFormat::PackedVectorFormat4x8Bit);
  if (op == ir::Op::dot4_i8) return spv::SDotOp::create(s.b, s.loc, a.getType(), a, b, packed);
  if (op == ir::Op::dot4_u8) return spv::UDotOp::create(s.b, s.loc, a.getType(), a, b, packed);
  return spv::SUDotOp::create(s.b, s.loc, a.getType(), b, a, packed);
}

Value Builder::join_words(DType type, Value low, Value high) {
  State& s = *state_;
  const auto pair = mlir::VectorType::get({2}, s.b.getI32Type());
  return op("Bitcast", type, {spv::CompositeConstructOp::create(s.b, s.loc, pair, {low, high}).getResult()});
}

Value Builder::built_in(BuiltIn which, unsigned axis) {
  State& s = *state_;
  constexpr std::array names = {"LocalInvocationId", "WorkgroupId",  "LocalInvocationIndex",
                                "SubgroupId",        "SubgroupSize", "SubgroupLocalInvocationId"};
  const bool scalar = which >= BuiltIn::local_index;
  if (which >= BuiltIn::subgroup_id) s.need(Feature::full_subgroups);
  Value& value = s.entry.built_ins[which];
  if (!value) {
    const std::string name = names.at(static_cast<std::size_t>(which));
    const mlir::Type word = s.b.getI32Type();
    const mlir::Type type = scalar ? word : mlir::VectorType::get({3}, word);
    const Value pointer =
        s.global("in." + name, {"gl_" + name}, type, StorageClass::Input, [&](spv::GlobalVariableOp input) {
          input->setAttr("built_in", s.b.getStringAttr(name));
          s.entry.inputs.push_back(mlir::SymbolRefAttr::get(input));
        });
    value = hoist([&] { return spv::LoadOp::create(s.b, s.loc, pointer).getResult(); });
  }
  if (scalar) return value;
  return spv::CompositeExtractOp::create(s.b, s.loc, value, llvm::ArrayRef{static_cast<std::int32_t>(axis)});
}

Value Builder::shuffle(Value value, Value source, bool flips) {
  State& s = *state_;
  s.capabilities.insert(Capability::GroupNonUniformShuffle);
  const mlir::Type type = value.getType();
  // A shuffle of a 64-bit integer is a feature of its own, and one of two words is not.
  const bool is_wide = type.getIntOrFloatBitWidth() == 64;
  if (is_wide)
    value = spv::BitcastOp::create(s.b, s.loc, mlir::VectorType::get({2}, s.b.getI32Type()), value);
  const Value moved =
      flips ? spv::GroupNonUniformShuffleXorOp::create(s.b, s.loc, spv::Scope::Subgroup, value, source)
                  .getResult()
            : spv::GroupNonUniformShuffleOp::create(s.b, s.loc, spv::Scope::Subgroup, value, source)
                  .getResult();
  return is_wide ? spv::BitcastOp::create(s.b, s.loc, type, moved).getResult() : moved;
}

Value Builder::variable_for(Value value) { return state_->local(value.getType()); }

Value Builder::private_array(DType type, std::uint32_t size) {
  return state_->local(spv::ArrayType::get(state_->value_type(type), std::max(size, 1U)));
}

Value Builder::shared_array(std::string_view name, Element element, std::uint32_t size) {
  const mlir::Type type = state_->packed_type(element, Feature::int8, Feature::int16);
  return state_->global("shared." + plain(name), {std::string(name)},
                        spv::ArrayType::get(type, std::max(size, 1U)), StorageClass::Workgroup);
}

Value Builder::buffer(std::string_view name, Element element, std::uint32_t binding, BufferUse use,
                      bool is_aliased) {
  State& s = *state_;
  const mlir::Type type = s.packed_type(element, Feature::storage8, Feature::storage16);
  const auto array =
      spv::RuntimeArrayType::get(type, element.width * static_cast<unsigned>(size_of(element.type)));
  return s.global("buffer." + plain(name), {std::string(name), "Buffer_" + plain(name), {"data"}},
                  s.block_of({array}, {0U}, use), StorageClass::StorageBuffer,
                  [&](spv::GlobalVariableOp variable) {
                    variable.setDescriptorSet(0);
                    variable.setBinding(binding);
                    if (is_aliased) variable->setAttr("aliased", s.b.getUnitAttr());
                  });
}

Value Builder::push_constants(std::span<const Member> members) {
  State& s = *state_;
  DebugInfo::Global shown{"params", "Params"};
  std::vector<mlir::Type> types;
  std::vector<std::uint32_t> offsets;
  for (const Member& member : members) {
    shown.members.push_back(member.name);
    types.push_back(s.value_type(member.type));
    offsets.push_back(member.offset);
  }
  return s.global("push.constants", std::move(shown), s.block_of(types, offsets, BufferUse::write),
                  StorageClass::PushConstant);
}

Value Builder::member(Value block, std::uint32_t number) {
  return spv::AccessChainOp::create(state_->b, state_->loc, block, mlir::ValueRange(word(number)));
}

Value Builder::element(Value array, Value index) {
  std::vector<Value> path = {index};
  if (mlir::isa<spv::StructType>(pointer_type(array).getPointeeType())) path.insert(path.begin(), word(0));
  return spv::AccessChainOp::create(state_->b, state_->loc, array, path);
}

Value Builder::load(DType type, Value pointer) { return load_all(type, pointer).front(); }

void Builder::store(Value pointer, Value value) { store_all(pointer, {value}); }

std::vector<Value> Builder::load_all(DType type, Value pointer) {
  State& s = *state_;
  const Value held = spv::LoadOp::create(s.b, s.loc, pointer, s.access_of(pointer), mlir::IntegerAttr());
  if (is_matrix(held)) return {held};
  const auto vector = mlir::dyn_cast<mlir::VectorType>(held.getType());
  if (!vector) return {s.unpacked(*this, type, held)};
  std::vector<Value> values;
  values.reserve(vector.getNumElements());
  for (std::int32_t i = 0; i < vector.getNumElements(); ++i)
    values.push_back(
        s.unpacked(*this, type, spv::CompositeExtractOp::create(s.b, s.loc, held, llvm::ArrayRef{i})));
  return values;
}

void Builder::store_all(Value pointer, std::vector<Value> values) {
  State& s = *state_;
  const mlir::Type held = pointer_type(pointer).getPointeeType();
  const auto vector = mlir::dyn_cast<mlir::VectorType>(held);
  for (Value& value : values) value = s.packed(*this, vector ? vector.getElementType() : held, value);
  const Value whole =
      vector ? spv::CompositeConstructOp::create(s.b, s.loc, held, values).getResult() : values[0];
  spv::StoreOp::create(s.b, s.loc, pointer, whole, s.access_of(pointer), mlir::IntegerAttr());
}

Value Builder::atomic(std::string_view name, Value pointer, Value value) {
  State& s = *state_;
  if (value.getType().isF32())
    s.need(is_shared(pointer) ? Feature::shared_float_add : Feature::buffer_float_add);
  mlir::OperationState state(s.loc, "spirv." + std::string(name));
  state.addOperands({pointer, value});
  state.addTypes(value.getType());
  state.addAttribute("memory_scope", s.b.getAttr<spv::ScopeAttr>(s.scope_of(pointer)));
  state.addAttribute("semantics", s.b.getAttr<spv::MemorySemanticsAttr>(spv::MemorySemantics::None));
  return s.b.create(state)->getResult(0);
}

Value Builder::poll(Value pointer) {
  // The dialect has no OpAtomicLoad.
  if (state_->has_vulkan_model()) return atomic("AtomicOr", pointer, word(0));
  const auto is_volatile = state_->b.getAttr<spv::MemoryAccessAttr>(spv::MemoryAccess::Volatile);
  return spv::LoadOp::create(state_->b, state_->loc, pointer, is_volatile, mlir::IntegerAttr());
}

Value Builder::compare_exchange(Value pointer, Value expected, Value value) {
  if (value.getType().isInteger(64))
    state_->need(is_shared(pointer) ? Feature::shared_atomics64 : Feature::buffer_atomics64);
  return spv::AtomicCompareExchangeOp::create(state_->b, state_->loc, value.getType(), pointer,
                                              state_->scope_of(pointer), spv::MemorySemantics::None,
                                              spv::MemorySemantics::None, value, expected);
}

bool Builder::is_matrix(Value value) { return mlir::isa<spv::CooperativeMatrixType>(value.getType()); }

Value Builder::fill_matrix(const passes::MatrixShape& shape, Value scalar) {
  State& s = *state_;
  const mlir::Type type =
      s.matrix_type(shape.sums, shape.rows, shape.columns, spv::CooperativeMatrixUseKHR::MatrixAcc);
  return spv::CompositeConstructOp::create(s.b, s.loc, type, mlir::ValueRange(scalar));
}

Value Builder::load_matrix(const passes::MatrixShape& shape, bool is_left, Value pointer,
                           std::uint32_t stride, bool is_transposed) {
  using Layout = spv::CooperativeMatrixLayoutKHR;
  using Use = spv::CooperativeMatrixUseKHR;
  State& s = *state_;
  const mlir::Type type = is_left ? s.matrix_type(shape.left, shape.rows, shape.depth, Use::MatrixA)
                                  : s.matrix_type(shape.right, shape.depth, shape.columns, Use::MatrixB);
  return spv::KHRCooperativeMatrixLoadOp::create(s.b, s.loc, type, pointer,
                                                 is_transposed ? Layout::ColumnMajor : Layout::RowMajor,
                                                 word(stride), s.access_of(pointer), mlir::IntegerAttr());
}

void Builder::store_matrix(Value pointer, Value matrix, std::uint32_t stride) {
  State& s = *state_;
  spv::KHRCooperativeMatrixStoreOp::create(s.b, s.loc, pointer, matrix,
                                           spv::CooperativeMatrixLayoutKHR::RowMajor, word(stride),
                                           s.access_of(pointer), mlir::IntegerAttr());
}

Value Builder::multiply_add(const passes::MatrixShape& shape, Value left, Value right, Value sums) {
  using Signs = spv::CooperativeMatrixOperandsKHR;
  State& s = *state_;
  Signs signs = Signs::None;
  if (shape.left == i8) signs = signs | Signs::ASigned;
  if (shape.right == i8) signs = signs | Signs::BSigned;
  if (shape.sums == i32) signs = signs | Signs::CSigned | Signs::ResultSigned;
  const auto operands = signs == Signs::None ? spv::CooperativeMatrixOperandsKHRAttr()
                                             : s.b.getAttr<spv::CooperativeMatrixOperandsKHRAttr>(signs);
  return spv::KHRCooperativeMatrixMulAddOp::create(s.b, s.loc, left, right, sums, operands);
}

void Builder::if_(Value condition, const Body& then, const Body& otherwise) {
  State& s = *state_;
  auto selection = spv::SelectionOp::create(s.b, s.loc, spv::SelectionControl::None);
  const mlir::OpBuilder::InsertionGuard guard(s.b);
  selection.addMergeBlock(s.b);
  mlir::Block* merge = selection.getMergeBlock();
  mlir::Block* header = s.b.createBlock(merge);
  const auto arm = [&](const Body& body) {
    mlir::Block* block = s.b.createBlock(merge);
    s.nest(block, body);
    spv::BranchOp::create(s.b, s.loc, merge);
    return block;
  };
  mlir::Block* taken = arm(then);
  mlir::Block* not_taken = otherwise ? arm(otherwise) : merge;
  s.b.setInsertionPointToEnd(header);
  spv::BranchConditionalOp::create(s.b, s.loc, condition, taken, mlir::ValueRange(), not_taken,
                                   mlir::ValueRange());
}

void Builder::do_while(const std::function<Value()>& body, bool stays_rolled) {
  State& s = *state_;
  auto loop =
      spv::LoopOp::create(s.b, s.loc, stays_rolled ? spv::LoopControl::DontUnroll : spv::LoopControl::None);
  const mlir::OpBuilder::InsertionGuard guard(s.b);
  loop.addEntryAndMergeBlock(s.b);
  mlir::Block* merge = loop.getMergeBlock();
  const auto branch_to_new_block = [&](mlir::Block* from) {
    mlir::Block* to = s.b.createBlock(merge);
    s.b.setInsertionPointToEnd(from);
    spv::BranchOp::create(s.b, s.loc, to);
    return to;
  };
  mlir::Block* header = branch_to_new_block(loop.getEntryBlock());
  mlir::Block* code = branch_to_new_block(header);
  Value again;
  s.nest(code, [&] { again = body(); });
  s.b.setInsertionPointToEnd(branch_to_new_block(code));
  spv::BranchConditionalOp::create(s.b, s.loc, again, header, mlir::ValueRange(), merge, mlir::ValueRange());
}

void Builder::barrier() {
  using Semantics = spv::MemorySemantics;
  Semantics semantics = Semantics::AcquireRelease | Semantics::UniformMemory | Semantics::WorkgroupMemory;
  if (state_->has_vulkan_model()) semantics = semantics | Semantics::MakeAvailable | Semantics::MakeVisible;
  spv::ControlBarrierOp::create(state_->b, state_->loc, spv::Scope::Workgroup, spv::Scope::Workgroup,
                                semantics);
}

}  // namespace kiln::spirv
