#include "ir/runtime/binding.h"

#include <doctest/doctest.h>
#include <kiln/evaluate.h>

#include "ir/runtime/staging.h"
#include "tests/support/checks.h"

using namespace kiln;
using namespace kiln::test;

namespace {

Program declare(const std::string& declarations, const std::string& groups = "1") {
  return parse("program p {\n" + declarations + "\nkernel k workgroup(4) groups(" + groups + ") {}\n}");
}

ir::Binding bind_to(const Program& program, const Arguments& arguments) {
  return ir::bind_arguments(ir::module_of(program), arguments);
}

Diagnostic refusal(const Program& program, const Arguments& arguments) {
  return error_of([&] { bind_to(program, arguments); });
}

std::int64_t value_of(const std::string& name, const Program& program, const Arguments& arguments) {
  return bind_to(program, arguments)
      .sizes.uniforms.at(ir::module_of(program).find(name)->symbol.get())
      .to_int();
}

Tensor floats(Shape shape) { return {f32, std::move(shape)}; }

const char* const strided = R"(
  param size: u32; param rows: u32; param cols: u32; param a: u32; param b: u32; param o: u32
  buffer x: read_write i32[size]
  view v: i32[rows, cols] of x strides(a, b) offset(o))";

}  // namespace

TEST_CASE("given beats inferred beats default") {
  const Program p = declare("param n: u32 = 9; param m: i64 = 9; buffer x: read f32[n]");
  CHECK_EQ(value_of("n", p, {{"x", floats({2, 3})}}), 6);
  CHECK_EQ(value_of("n", p, {{"x", floats({})}}), 1);
  CHECK_EQ(value_of("m", p, {{"x", floats({2})}}), 9);
  CHECK_EQ(value_of("m", p, {{"x", floats({2})}, {"m", -4}}), -4);
  CHECK_EQ(refusal(p, {{"x", floats({2})}, {"n", 3}}).code, ErrorCode::shape_mismatch);
}

TEST_CASE("shapes must agree") {
  const Program p = declare(
      "param n: u32; buffer a: read f32[n + 1, 2]; buffer b: read f32[(n)]\n"
      "buffer c: read f32[u32(n)]");
  CHECK_EQ(value_of("n", p, {{"a", floats({4, 2})}, {"b", floats({3})}, {"c", floats({3})}}), 3);
  CHECK_EQ(refusal(p, {{"a", floats({4, 2})}, {"b", floats({3})}, {"c", floats({2, 2})}}).message,
           "shapes disagree: `b` is [3], so `n` is 3, but `c` is [2, 2], so it is 4");
  for (const Shape& wrong : {Shape{8}, Shape{2, 4}, Shape{4, 2, 1}}) {
    const Diagnostic error = refusal(p, {{"a", floats(wrong)}, {"b", floats({3})}, {"c", floats({3})}});
    CHECK_EQ(error.code, ErrorCode::shape_mismatch);
    CHECK_EQ(error.location.line, 2);
  }
}

TEST_CASE("each wrong argument has its own error") {
  const Program p = declare(
      "param count: u32; let half = count / 2; buffer x: read f32[2]\n"
      "buffer s: scratch f32[2]");
  const Argument x{"x", floats({2})};
  CHECK_EQ(refusal(p, {x, {"cuont", 1}}).fix, "did you mean `count`?");
  CHECK_EQ(refusal(p, {x}).code, ErrorCode::missing_argument);
  CHECK_EQ(refusal(p, {{"count", 1}}).code, ErrorCode::missing_argument);
  CHECK_EQ(refusal(p, {x, x}).code, ErrorCode::duplicate_name);
  CHECK_EQ(refusal(p, {{"count", -1}}).code, ErrorCode::invalid_argument);
  CHECK_EQ(refusal(p, {{"count", 1.0}}).code, ErrorCode::type_mismatch);
  CHECK_EQ(refusal(p, {{"count", floats({})}}).code, ErrorCode::type_mismatch);
  CHECK_EQ(refusal(p, {{"x", 1.0F}}).code, ErrorCode::type_mismatch);
  CHECK_EQ(refusal(p, {{"half", 1}}).code, ErrorCode::invalid_argument);
  CHECK_EQ(refusal(p, {{"s", floats({2})}}).code, ErrorCode::invalid_argument);
  CHECK_NE(refusal(p, {{"x", Tensor(f64, {2})}}).fix.find(R"(.astype("float32"))"), std::string::npos);
}

TEST_CASE("a require speaks before the size that it guards") {
  const Program p = declare("param n: u32; buffer y: write f32[n - 1]\nrequire n > 0, \"no rows\"");
  const Diagnostic error = refusal(p, {{"n", 0}});
  CHECK_EQ(error.code, ErrorCode::requirement_failed);
  CHECK_EQ(error.message, "no rows");
  CHECK_EQ(error.location.line, 3);
  CHECK_EQ(error.context, "where n = 0");
}

TEST_CASE("sizes do not wrap, even by way of a let") {
  const Arguments arguments = {{"n", 65536}, {"s", -1}};
  const auto defining = [](const std::string& m) {
    return "param n: u32; param s: i32; let m = " + m + "\n";
  };
  for (const std::string size : {"n * n", "n + 0xffffffff", "(1 - n) / n", "n << 16", "n << 32", "u32(s) / n",
                                 "s", "min(n * n, 4)", "n * n == 0 ? n : n", "u32(f32(s))", "u32(u8(n))"}) {
    CAPTURE(size);
    const std::string let = defining(size);
    CHECK_NOTHROW(bind_to(declare(let), arguments));
    CHECK_EQ(refusal(declare(let + "buffer y: write u8[m]"), arguments).code, ErrorCode::invalid_size);
    CHECK_EQ(refusal(declare(let, "1, m"), arguments).code, ErrorCode::invalid_size);
  }
  for (const std::string size :
       {"n > 9 ? 4 : n * n", "u64(n) * u64(n) >> 30", "s * -4", "(n + 7 & ~3) - n"}) {
    CAPTURE(size);
    CHECK_EQ(value_of("m", declare(defining(size) + "buffer y: write u8[m]"), arguments), 4);
  }
}

TEST_CASE("the limits on elements and invocations") {
  const Program square = declare("param n: u32; buffer y: write u8[n, n + 2]");
  CHECK_NOTHROW(bind_to(square, {{"n", 65535}}));
  CHECK_EQ(refusal(square, {{"n", 65536}}).code, ErrorCode::limit_exceeded);
  const Program grid = declare("param n: u64", "n");
  CHECK_NOTHROW(bind_to(grid, {{"n", (1 << 30) - 1}}));
  CHECK_EQ(refusal(grid, {{"n", 1 << 30}}).code, ErrorCode::limit_exceeded);
  CHECK_EQ(refusal(grid, {{"n", ~0ULL}}).code, ErrorCode::limit_exceeded);
}

TEST_CASE("a view lies inside its buffer, counted in its own elements") {
  const Program p = declare(
      "param n: u32; param s: i32; param o: i32; buffer x: read u8[14]\n"
      "view v: u32[n] of x strides(s) offset(o)");
  const auto with = [](int n, int s, int o) {
    return Arguments{{"x", Tensor(u8, {14})}, {"n", n}, {"s", s}, {"o", o}};
  };
  for (const Arguments& inside : {with(3, 1, 0), with(3, -1, 2), with(1000, 0, 2), with(0, 7, 3)}) {
    CHECK_NOTHROW(bind_to(p, inside));
  }
  for (const Arguments& outside : {with(4, 1, 0), with(3, -1, 1), with(1, 0, 3), with(1, 1, -1)}) {
    CHECK_EQ(refusal(p, outside).code, ErrorCode::invalid_size);
  }
}

TEST_CASE("a strided tensor is given under its view's name") {
  const Program p = declare(strided);
  const Tensor whole(i32, {4, 5});
  const Arguments arguments = {{"v", whole.slice(0, 1, 3).slice(1, 0, 5, 2).transpose(0, 1)}};
  CHECK_EQ(value_of("rows", p, arguments), 3);
  CHECK_EQ(value_of("a", p, arguments), 2);
  CHECK_EQ(value_of("b", p, arguments), 5);
  CHECK_EQ(value_of("size", p, arguments), 10);
  CHECK_EQ(bind_to(p, arguments).tensors[0]->data<int>().data(), &whole.data<int>()[5]);
  CHECK_EQ(value_of("size", p, {arguments[0], {"o", 5}}), 15);
  CHECK_EQ(refusal(p, {arguments[0], {"o", 6}}).code, ErrorCode::shape_mismatch);
  CHECK_EQ(refusal(p, {arguments[0], {"a", 1}}).code, ErrorCode::shape_mismatch);
  CHECK_EQ(refusal(p, {{"v", Tensor(i32, {1}).expand({2, 2})}}).code, ErrorCode::aliasing);
  CHECK_EQ(value_of("size", p, {{"v", Tensor(i32, {0, 3})}}), 0);
}

TEST_CASE("written memory is bound once") {
  const Program p = declare("buffer a: read f32[4]; buffer b: read f32[4]; buffer y: read_write f32[4]");
  const Tensor all = floats({8});
  const Tensor low = all.slice(0, 0, 4);
  CHECK_NOTHROW(bind_to(p, {{"a", low}, {"b", low}, {"y", all.slice(0, 4, 8)}}));
  CHECK_EQ(refusal(p, {{"a", low}, {"b", low}, {"y", all.slice(0, 3, 7)}}).code, ErrorCode::aliasing);
  const Tensor borrowed = Tensor::borrow(&all.data<float>()[1], f32, {4});
  CHECK_EQ(refusal(p, {{"a", low}, {"b", low}, {"y", borrowed}}).code, ErrorCode::aliasing);
}

TEST_CASE("a run on copies changes no argument, and returns what was given in its shape") {
  const Tensor m = Tensor::of<int>({0, 1, 2, 3, 4, 5}, {2, 3});
  const auto run = [](const Program& program, const Arguments& arguments) {
    const ir::Binding binding = ir::bind_copies(ir::module_of(program), arguments);
    binding.tensors[0]->set(1, 9);
    return ir::results_on_host(ir::module_of(program), binding);
  };
  const Program plain = declare("param n: u32; buffer x: read_write i32[n]; buffer y: write u8[n, 2]");
  CHECK_EQ(difference(run(plain, {{"x", m.transpose(0, 1)}}),
                      {{"x", Tensor::of<int>({0, 9, 1, 4, 2, 5}, {3, 2})}, {"y", Tensor(u8, {6, 2})}}),
           "");
  CHECK_EQ(difference(run(declare(strided), {{"v", m.transpose(0, 1)}}),
                      {{"x", Tensor::of<int>({0, 3, 9, 4, 2, 5}, {3, 2})}}),
           "");
  CHECK_EQ(m.get(1).to_int(), 1);
  CHECK_EQ(difference(evaluate(declare(strided), {{"v", m.slice(1, 1, 3)}}), {{"x", m.slice(1, 1, 3)}}), "");
  CHECK_EQ(error_of([&] { run(plain, {{"x", m}, {"y", Tensor(u8, {6, 2})}}); }).code,
           ErrorCode::invalid_argument);
}
