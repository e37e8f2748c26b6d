#include <kiln/registry.h>

#include "ir/core/names.h"
#include "ir/core/reject.h"
#include "ops/core/text.h"

namespace kiln {

TensorSpec TensorSpec::parse(std::string_view text) {
  const auto refusal = [&](const std::string& why) {
    return Error(ErrorCode::invalid_argument, ir::in_quotes(text) + " is not a tensor's type: " + why,
                 "write a type and then numbers or names in brackets, as in f32[rows,1024].");
  };
  const std::size_t bracket = std::min(text.find('['), text.size());
  const std::optional<DType> dtype = dtype_named(text.substr(0, bracket));
  if (!dtype) throw refusal("there is no type " + ir::in_quotes(text.substr(0, bracket)));
  const auto items = ops::split_list(text.substr(bracket));
  if (!items) throw refusal("its dimensions are not in brackets");
  TensorSpec spec{*dtype};
  for (const std::string_view item : *items) {
    if (const auto number = ops::read_number<std::int64_t>(item); number && *number >= 0) {
      spec.shape.emplace_back(*number);
    } else if (ir::is_valid_name(item)) {
      spec.shape.emplace_back(std::string(item));
    } else {
      throw refusal(ir::in_quotes(item) + " is neither a size nor a name that a param may have");
    }
  }
  return spec;
}

TensorSpec TensorSpec::of(const Tensor& tensor) {
  return {tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()}, !tensor.is_contiguous()};
}

OpInputs to_inputs(const TensorMap& tensors) {
  OpInputs inputs;
  for (const auto& [name, tensor] : tensors) inputs.emplace(name, tensor);
  return inputs;
}

}  // namespace kiln
