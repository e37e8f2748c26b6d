// Recording a graph: its gradients, users' ops, and how mistakes are reported.

#include <doctest/doctest.h>
#include <kiln/evaluate.h>
#include <kiln/graph_ops.h>
#include <kiln/pointwise.h>

#include "tests/support/checks.h"

using namespace kiln;
using test::error_of;
using Floats = std::vector<float>;
using X = const Value&;

namespace {

/// Of a value that depends only on `inputs`.
Floats values_of(Graph& graph, const Value& value, const Arguments& inputs) {
  static int count = 0;
  const std::string name = "out" + std::to_string(count++);
  graph.output(name, cast(f32, value));
  return evaluate(graph.program(), inputs)[name].to_vector<float>();
}

/// The action, which must be on the caller's line, fails there.
void fails(ErrorCode code, const std::string& words, const std::function<void()>& action,
           std::source_location where = std::source_location::current()) {
  const Diagnostic error = error_of(action);
  INFO("line ", where.line(), ": ", error.message);
  CHECK_EQ(name_of(error.code), name_of(code));
  CHECK_NE(error.message.find(words), std::string::npos);
  CHECK_EQ(error.location.file, where.file_name());
  CHECK_EQ(error.location.line, where.line());
}

/// out[i] = input[n - 1 - i] * 2, for a tensor of rank 1. It is its own backward.
OpDef mirror(const std::string& id, const std::string& from, const std::string& to) {
  const auto emit = [from, to](const OpCall& call) {
    call.expect_rank(from, 1);
    const View input = call.input(from);
    const Sink out = call.output(to, input.type());
    const Expr n = call.builder().let("n", input.shape()[0]);
    call.builder().kernel("main", {{32}, {ceil_div(n, 32)}}, [&](Kernel& k) {
      k.if_(k.global_id.x < n, [&] { out.store({k.global_id.x}, input.load({n - 1 - k.global_id.x}) * 2); });
    });
  };
  return {.id = id, .inputs = {{from}}, .outputs = {to}, .emit = emit};
}

const Tensor three = Tensor::of<float>({1, 2, 3});

}  // namespace

TEST_CASE("gradients add up over uses and broadcasts, stop at detach, and are 0 for what is unused") {
  Graph graph("g");
  const Value x = graph.input("x", three), s = graph.input("s", f32, {}),
              unused = graph.input("unused", f32, {2});
  const Value square = x * x;
  const std::vector<Value> grads = gradients(sum(square * s + detach(x) * x), {x, s, unused, square});
  const Arguments inputs = {{"x", three}, {"s", Tensor::of<float>({10}, {})}, {"unused", Tensor(f32, {2})}};
  CHECK_EQ(values_of(graph, grads[0], inputs), Floats{21, 42, 63});
  CHECK_EQ(values_of(graph, grads[1], inputs), Floats{14});
  CHECK_EQ(values_of(graph, grads[2], inputs), Floats{0, 0});
  CHECK_EQ(values_of(graph, grads[3], inputs), Floats{10, 10, 10});
}

TEST_CASE("a view that changes nothing still has a gradient of its own") {
  Graph graph("g");
  const Value x = graph.input("x", three);
  for (const Value& same : {reshape(x, {-1}), broadcast(x, {3}), concat({x}, 0), cast(f32, x)}) {
    const std::vector<Value> grads = gradients(sum(same * 2 + x), {same, x});
    CHECK_EQ(values_of(graph, concat(grads, 0), {{"x", three}}), Floats{2, 2, 2, 3, 3, 3});
  }
}

TEST_CASE("a loss's target is detached") {
  Graph graph("g");
  const Value x = graph.input("x", three);
  const Attributes summed = {{"reduction", "sum"}};
  CHECK_EQ(values_of(graph, gradients(mse(x * 3, x, summed), {x})[0], {{"x", three}}), Floats{12, 24, 36});
  CHECK_EQ(values_of(graph, gradients(smooth_l1(detach(x), x * 3), {x})[0], {{"x", three}}), Floats{0, 0, 0});
}

TEST_CASE("a gradient passes through casts, and an op whose gradients have other names") {
  Graph graph("g");
  const Value x = graph.input("x", three);
  const Value scaled = call("ln_scale", {x, cast(f32, cast(f16, x)) + cast(f32, cast(i32, x))});
  CHECK_EQ(values_of(graph, gradients(sum(scaled), {x})[0], {{"x", three}}), Floats{3, 6, 9});
}

TEST_CASE("only the gradients that are wanted are computed, from what the forward saved") {
  Graph graph("g");
  const Value x = graph.input("x", f32, {1, 2, 4, 4}), w = graph.input("w", f32, {4, 4});
  graph.output("grad", gradients(sum(max_pool2d(matmul(x, w), {{"kernel_size", 2}})), {w})[0]);
  const Program program = graph.program();
  CHECK_NE(program.to_text().find("grad_rhs"), std::string::npos);
  CHECK_EQ(program.to_text().find("grad_lhs"), std::string::npos);
  CHECK_EQ(std::ranges::count(program.buffers(), i64, &BufferInfo::type), 1);
}

TEST_CASE("users' ops and their backward rules take part") {
  Registry registry = Registry::builtin();
  registry.add(pointwise("cube", "x^3", [](const Expr& x) { return x * x * x; }));
  registry.add(pointwise("contrary", "x, with its gradient turned", [](const Expr& x) {
                 return x;
               }).gradient("input", [](const Expr&, const Expr& grad_out) { return -grad_out; }));
  OpDef forward = mirror("mirror", "input", "out");
  registry.add(mirror("one_way", "input", "out"));
  forward.backward = "mirror_backward";
  registry.add({forward, mirror("mirror_backward", "grad_out", "grad_input")});

  Graph graph("g", registry);
  const Value x = graph.input("x", f32, {"n"});
  const Value y = call("cube", {call("mirror", {call("contrary", {x})})});
  CHECK_EQ(values_of(graph, y, {{"x", three}}), Floats{216, 64, 8});
  CHECK_EQ(values_of(graph, gradients(sum(y), {x})[0], {{"x", three}}), Floats{-24, -96, -216});

  const ErrorCode code = ErrorCode::invalid_argument;
  fails(code, "one_way: it has no backward", [&] { gradients(sum(call("one_way", {x})), {x}); });
  CHECK_EQ(values_of(graph, gradients(sum(detach(call("one_way", {x})) * x), {x})[0], {{"x", three}}),
           Floats{6, 4, 2});
}

TEST_CASE("a backward's output is not taken for a gradient that it is not") {
  for (const char* second : {"grad_gain", "workspace"}) {
    OpDef forward = mirror("f", "input", "out"), backward = mirror("f_backward", "grad_out", second);
    forward.inputs = {{"gain"}, {"input"}};
    forward.backward = backward.id;
    backward.outputs = {"grad_x", second};
    Registry registry = Registry::builtin();
    registry.add({forward, backward});
    Graph graph("g", registry);
    const Value x = graph.input("x", three), gain = graph.input("gain", three);
    using enum ErrorCode;
    fails(invalid_argument, "the input `input`", [&] { gradients(sum(call("f", {gain, x})), {x}); });
  }
}

TEST_CASE("a gradient that an op does not give is an error, not zeros") {
  Graph graph("g");
  const Value q = graph.input("q", f32, {2, 4}), mask = graph.input("mask", f32, {2, 2});
  const ErrorCode code = ErrorCode::invalid_argument;
  fails(code, "no gradient for the input `mask`", [&] { gradients(sum(attention(q, q, q, mask)), {mask}); });
  const Attributes both = {{"return_logsumexp", true}};
  const auto lse = [&] {
    return call_by_name("attention", {{"q", q}, {"k", q}, {"v", q}}, both).at("logsumexp");
  };
  const Diagnostic error = error_of([&] { gradients(sum(lse()), {q}); });
  CHECK_NE(error.message.find("no gradient for the output `logsumexp`"), std::string::npos);
  fails(code, "must be one float", [&] { gradients(q, {q}); });
  fails(ErrorCode::type_mismatch, "only floats", [&] { gradients(sum(q), {argmax(q)}); });
}

TEST_CASE("a mistake is reported at the user's line, and leaves the graph usable") {
  Graph graph("g"), other("other");
  const Value x = graph.input("x", f32, {"batch", 3}), w = graph.input("w", f32, {4, 5});
  const Value counts = graph.input("counts", i32, {3}), foreign = other.input("x", f32, {"m", 3});
  using enum ErrorCode;
  fails(shape_mismatch, "linear: `input` is [batch, 3] and `weight` is [4, 5]", [&] { linear(x, w); });
  fails(shape_mismatch, "do not broadcast", [&] { x + w; });
  fails(type_mismatch, "`rhs` is i32", [&] { x* counts; });
  fails(type_mismatch, "0.5 does not fit i32", [&] { 0.5 * counts; });
  fails(unknown_name, "sofmax", [&] { call("sofmax", {x}); });
  fails(unknown_name, "axes", [&] { softmax(x, {{"axes", 0}}); });
  fails(missing_argument, "`weight` is not given", [&] { linear(x, {}); });
  fails(invalid_argument, "at most 1 inputs", [&] { call("exp", {x, x}); });
  fails(shape_mismatch, "f32[4, 5] does not have the elements of [3, 6]", [&] { reshape(w, {3, -1}); });
  fails(invalid_size, "a dimension is -1", [&] { reshape(w, {-1, -1}); });
  fails(invalid_argument, "[0, 0] is not an order", [&] { transpose(w, {0, 0}); });
  fails(invalid_argument, "has no axis 2", [&] { slice(w, 2, {}); });
  fails(invalid_argument, "`step`", [&] { slice(w, 0, {.step = 0}); });
  fails(shape_mismatch, "does not broadcast", [&] { broadcast(w, {2, 8, 5}); });
  fails(limit_exceeded, "2^32 - 1", [&] { broadcast(w, {1 << 30, 4, 5}); });
  fails(limit_exceeded, "rank", [&] { reshape(w, {1, 1, 1, 1, 1, 1, 1, 4, 5}); });
  fails(invalid_argument, "`other` is used in another", [&] { x + foreign; });
  fails(invalid_argument, "dimension of the graph", [&] { reshape(x, reshape(foreign, {-1}).shape()); });
  fails(invalid_argument, "a Value is used that has none", [&] { reshape(Value(), {1}); });
  fails(invalid_argument, "a Value is used that has none", [&] { concat({x, {}, x}, 0); });
  fails(missing_argument, "no value", [&] { concat({}, 0); });
  fails(duplicate_name, "`w`", [&] { graph.input("w", f32, {"other_size"}); });
  fails(duplicate_name, "`batch`", [&] { graph.output("batch", x); });
  fails(invalid_program, "", [&] { graph.input("h 0 weight", f32, {1}); });
  fails(invalid_program, "", [&] { graph.input("y", f32, {""}); });
  const auto forced = static_cast<DType>(77);
  fails(invalid_argument, "no DType has the number 77", [&] { graph.input("y", forced, {1}); });
  fails(invalid_argument, "no DType", [&] { graph.constant(forced, 1); });
  fails(invalid_argument, "no DType", [&] { graph.arange(forced, 1); });
  fails(invalid_argument, "no DType", [&] { cast(forced, x); });
  static_assert(!std::is_convertible_v<char, Dim> && !std::is_convertible_v<bool, Dim>);
  fails(invalid_argument, "not an input", [&] { graph.update(-w, w); });
  fails(shape_mismatch, "its new value is f32[5, 4]", [&] { graph.update(w, transpose(w, {1, 0})); });
  fails(invalid_program, "no output", [&] { graph.program(); });
  graph.update(w, w + 1);
  fails(invalid_argument, "twice", [&] { graph.update(w, w); });
  const TensorMap results =
      evaluate(graph.program(),
               {{"x", Tensor(f32, {2, 3})}, {"w", Tensor(f32, {4, 5})}, {"counts", Tensor(i32, {3})}});
  CHECK_EQ(results["w"].to_vector<float>(), Floats(20, 1));
}

TEST_CASE("what depends on a name is checked at launch, and reported at the user's line too") {
  const auto run = [](const std::function<Value(const Value&, const Value&)>& make) {
    Graph graph("g");
    const Value a = graph.input("a", f32, {"n"});
    graph.output("out", make(a, graph.input("b", f32, {"m"})));
    evaluate(graph.program(), {{"a", three}, {"b", Tensor::of<float>({7, 7})}});
  };
  using enum ErrorCode;
  fails(shape_mismatch, "does not broadcast", [&] { run([](X a, X b) { return a + b; }); });
  fails(shape_mismatch, "matmul", [&] { run([](X a, X b) { return matmul(a, b); }); });
  fails(shape_mismatch, "reshape", [&] { run([](X a, X) { return reshape(a, {2, -1}); }); });
  fails(shape_mismatch, "at least 4", [&] { run([](X a, X) { return slice(a, 0, {-4}); }); });
  const auto huge = [](const Value& a) { return std::vector<Dim>{1 << 16, 1 << 15, a.dim(0)}; };
  fails(limit_exceeded, "2^32 - 1", [&] { run([&](X, X b) { return sum(broadcast(b, huge(b))); }); });
  const auto rows = [](const Value& a) { return reshape(a, {-1, 1}); };
  fails(assertion, "range", [&] { run([&](X a, X b) { return embedding(cast(i32, b), rows(a)); }); });
}

TEST_CASE("shapes keep their names, and what follows from them") {
  Graph graph("g");
  const Value x = graph.input("x", f16, {"batch", "tokens", 12});
  CHECK_EQ(reshape(x, {-1, 12}).to_string(), "f16[batch * tokens, 12]");
  CHECK_EQ(reshape(reshape(x, {-1}), {"batch", -1, 3, 4}).to_string(), "f16[batch, tokens, 3, 4]");
  CHECK_EQ(slice(x, 1, {-1}).to_string(), "f16[batch, 1, 12]");
  CHECK_EQ(slice(x, 1, {1}).to_string(), "f16[batch, tokens - 1, 12]");
  CHECK_EQ(slice(slice(x, 1, {1}), 1, {0, -2}).to_string(), "f16[batch, tokens - 3, 12]");
  const Value image = graph.input("image", f32, {1, 2, "h", "w"}),
              taps = graph.input("taps", f32, {2, 2, 3, 3});
  CHECK_EQ(conv2d(image, taps, {}, {{"padding", 1}}).to_string(), "f32[1, 2, h, w]");
  const Value past = graph.input("past", f16, {"batch", "seen", 12});
  CHECK_EQ(concat({x, x, x}, 1).to_string(), "f16[batch, tokens * 3, 12]");
  CHECK_EQ(concat({concat({past, x}, 1), x}, 1).to_string(), "f16[batch, seen + tokens * 2, 12]");
  CHECK_EQ((x > 0).dtype(), boolean);
  CHECK_EQ(x.dim(-1).number(), 12);
  CHECK_FALSE(x.dim(0).number());
}

TEST_CASE("slices are Python's") {
  Graph graph("g");
  const Value x = graph.arange(i32, 6);
  CHECK_EQ(values_of(graph, slice(x, 0, {-100, 100, 4}), {}), Floats{0, 4});
  CHECK_EQ(values_of(graph, slice(x, 0, {4, 2}), {}), Floats{});
  CHECK_EQ(values_of(graph, slice(x, -1, {-2, 0, -2}), {}), Floats{4, 2});
  CHECK_EQ(values_of(graph, concat(std::vector(10, slice(x, 0, {-1})), 0), {}), Floats(10, 5));
}

TEST_CASE("an embedding takes as many rows as a name says") {
  Graph graph("g");
  const Value table = reshape(graph.arange(f32, 8), {4, 2});
  CHECK_EQ(values_of(graph, embedding(graph.arange(i32, "n"), table), {{"n", 2}}), Floats{0, 1, 2, 3});
}

TEST_CASE("operators take numbers on either side") {
  Graph graph("g");
  const Value x = graph.input("x", three);
  const auto each = [&](const Value& value) { return values_of(graph, value, {{"x", three}}); };
  CHECK_EQ(each((10 - x) * (6 / x) - x / 2), Floats{53.5, 23, 12.5});
  CHECK_EQ(each(concat({x == 2, x != 2, x < 2, x <= 2, 2 < x, 2 <= x}, 0)),
           Floats{0, 1, 0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 1, 0, 1, 1});
  const Value a = x > 1, b = x < 3;
  CHECK_EQ(each(concat({where(a, b, a), where(a, a, b)}, 0)), Floats{0, 1, 0, 1, 1, 1});
  CHECK_EQ(each(where(x >= 2, min(x, 2.5), max(x, 1.5))), Floats{1.5, 2, 2.5});
}
