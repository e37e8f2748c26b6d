#include <cstdio>

#include <kiln/kiln.h>

// out[r] is the sum of the squares in row r of x. One workgroup takes each row.
kiln::Program row_squares() {
  kiln::Builder b("row_squares");
  auto rows = b.param("rows", kiln::u32);
  auto columns = b.param("columns", kiln::u32);
  auto x = b.read("x", kiln::f32, {rows, columns});
  auto out = b.write("out", kiln::f32, {rows});

  b.kernel("main", {.workgroup = {64}, .groups = {rows}}, [&](kiln::Kernel& k) {
    auto row = k.group_id.x;
    auto sum = k.var("sum", 0.0);
    k.for_("c", k.local_index, columns, 64, [&](const kiln::Expr& c) {
      auto value = x(row, c);
      sum += value * value;
    });
    auto total = k.let("total", workgroup_sum(sum));
    k.if_(k.local_index == 0, [&] { out(row) = total; });
  });
  return b.finish();
}

void show(const char* where, const kiln::TensorMap& results) {
  std::printf("%s:", where);
  for (float value : results["out"].to_vector<float>()) std::printf(" %g", value);
  std::printf("\n");
}

int main() try {
  const kiln::Program program = row_squares();
  std::printf("%s", program.to_text().c_str());

  const kiln::Tensor x = kiln::Tensor::of<float>({1, 2, 3, 4, 5, 6}, {2, 3});
  show("reference", kiln::evaluate(program, {{"x", x}}));
  show("cpu", kiln::Device::open("cpu").compile(program).run({{"x", x}}));
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
