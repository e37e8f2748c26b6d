#include "ir/eval/lanes.h"

#include "ir/eval/lane_operations.h"

namespace kiln::ir {

namespace {

template <class F, class... Args>
void loop(std::byte* out, const std::byte* a, const std::byte* b, const std::byte* c, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const auto value = lane_operations::on_lane<F, Args...>(a, b, c, i);
    std::memcpy(out + i * sizeof value, &value, sizeof value);
  }
}

struct Loops {
  using Function = LaneFunction;

  template <class F>
  static Function of(F /*lambda*/) {
    return []<class R, class... Args>(R (F::*)(Args...) const) -> Function {
      return &loop<F, Args...>;
    }(&F::operator());
  }
};

}  // namespace

LaneFunction lane_function(Op op, DType result, DType operand) {
  return lane_operations::choose<Loops>(op, result, operand);
}

}  // namespace kiln::ir
