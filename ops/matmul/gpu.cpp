#include "ops/matmul/matrices.h"

namespace kiln::ops::matmul {

void multiply_on_gpu(const OpCall& call, const std::string& name, const Product& p) {
  constexpr std::int64_t side = 8;
  const Grid grid = {{side, side}, {ceil_div(p.columns(), side), ceil_div(p.rows(), side), p.batch()}};
  call.builder().kernel(name, grid, [&](Kernel& k) {
    const Expr &column = k.global_id.x, &row = k.global_id.y, &batch = k.global_id.z;
    k.if_(row < p.rows() && column < p.columns(), [&] {
      const Var sum = k.var("sum", p.type(), 0);
      k.for_("step", 0, p.depth(), [&](const Expr& step) {
        sum = fma(p.lhs.load(batch, row, step), p.rhs.load(batch, column, step), sum);
      });
      p.out.store({batch, row, column}, sum);
    });
  });
}

}  // namespace kiln::ops::matmul
