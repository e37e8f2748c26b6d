#include "model.h"

#include <algorithm>

using kiln::f32;
using kiln::Tensor;
using kiln::Value;

namespace {

Value widened(const Value& x) { return x.dtype() == f32 ? x : cast(f32, x); }

}  // namespace

Model::Model(const Checkpoint& checkpoint, kiln::Device device, int length, bool rounds)
    : config(checkpoint.config()),
      length(length),
      tokens(graph.input("tokens", kiln::i32, {"count"})),
      positions(graph.input("positions", kiln::i32, {"count"})),
      checkpoint_(checkpoint),
      device_(std::move(device)),
      rounds_(rounds) {
  graph.output("logits", config.is_llama ? record_llama(*this) : record_gpt2(*this));
}

Value Model::keep(const std::string& name, const Tensor& tensor) {
  tensors.set(name, tensor.device() == device_.name() ? tensor : device_.upload(tensor));
  return graph.weight(name, tensor);
}

Value Model::weight(const std::string& name, const kiln::Shape& shape) {
  return widened(keep(name, checkpoint_.weight(name, shape).tensor));
}

Model::Matrix Model::matrix(const std::string& name, int rows, int columns) {
  const auto [tensor, format] = checkpoint_.weight(name, {rows, columns});
  const std::uint64_t row_bytes = std::max<std::size_t>(tensor.bytes().size() / rows, 1);
  const auto fitting =
      static_cast<int>(std::clamp<std::uint64_t>(device_.max_buffer_bytes() / row_bytes, 1, rows));
  Matrix result = {{}, format, rounds_};
  for (int first = 0; first < rows; first += fitting) {
    const Tensor part = tensor.slice(0, first, std::min(first + fitting, rows));
    result.parts.push_back(keep(first == 0 ? name : name + "." + std::to_string(first), part));
  }
  return result;
}

Value Model::Matrix::times(const Value& x) const {
  std::vector<Value> products = parts;
  for (Value& w : products)
    w = format.empty()
            ? linear(x, widened(w))
            : kiln::call("quantized_linear", {x, w}, {{"format", format}, {"quantize_input", rounds}});
  return concat(products, -1);
}

Value Model::Matrix::rows(const Value& indices) const {
  Value x;
  std::int64_t first = 0;
  for (const Value& part : parts) {
    const std::int64_t count = part.dim(0).number().value_or(0);
    const Value found =
        embedding(kiln::call("clamp", {indices - first}, {{"min", 0}, {"max", count - 1}}), part);
    x = first == 0 ? found : where(reshape(indices, {"count", 1}) < first, x, found);
    first += count;
  }
  return format.empty() ? widened(x) : kiln::call("dequantize", {x}, {{"format", format}});
}

Value Model::attend(const std::string& layer, const Value& q, const Value& k, const Value& v) {
  const auto by_head = [](const Value& x) { return transpose(x, {1, 0, 2}); };
  const auto with_earlier = [&](const std::string& what, const Value& fresh) {
    const kiln::DType type = rounds_ ? kiln::f16 : f32;
    const std::string name = layer + what;
    tensors.set(name, device_.zeros(type, {config.key_heads, length, config.depth}));
    const Value cache = graph.input(name, tensors[name]);
    const Value filled =
        update_slice(cache, cast(type, by_head(fresh)), slice(positions, 0, {.end = 1}), {{"axis", 1}});
    graph.update(cache, filled);
    return widened(filled);
  };
  const Value keys = with_earlier(".keys", k);
  const Value values = with_earlier(".values", v);
  const Value used = slice(positions, 0, {.start = -1}) + 1;
  const Value heads = attention(by_head(q), keys, values, {}, used, {{"causal", true}});
  return reshape(by_head(heads), {"count", -1});
}
