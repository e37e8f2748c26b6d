#include <set>

#include <kiln/evaluate.h>
#include <kiln/pointwise.h>

#include "tests/ops/places.h"
#include "tests/support/builtin_ops.h"
#include "tests/support/checks.h"

using namespace kiln;
using test::difference;
using test::error_of;
using test::has;
using test::Place;

namespace {

using Floats = std::vector<float>;

/// An op that is not pointwise, written on the public headers alone.
OpDef reverse_op() {
  const auto emit = [](const OpCall& call) {
    call.expect_rank("input", 1);
    const std::int64_t n = call.fixed_dim("input", -1);
    const View input = call.input("input");
    const Sink out = call.output("out", input.type());
    call.builder().kernel("main", {{1}, {n}},
                          [&](Kernel& k) { out.store({k.group_id.x}, input.load({n - 1 - k.group_id.x})); });
  };
  return {.id = "reverse",
          .inputs = {{"input"}},
          .outputs = {"out"},
          .fixtures = {{.inputs = {{"input", Tensor::of<float>({1, 2, 3})}},
                        .expected = {{"out", Tensor::of<float>({3, 2, 1})}}}},
          .emit = emit};
}

/// Calls `test` with each op of the library and each of its fixtures.
void for_each_fixture(const std::function<void(const OpDef&, const Fixture&)>& test) {
  const Registry registry = Registry::builtin();
  for (const std::string& id : registry.ids()) {
    for (std::size_t i = 0; i < registry.at(id).fixtures.size(); ++i) {
      INFO(id, ", from fixture ", i + 1);
      test(registry.at(id), registry.at(id).fixtures[i]);
    }
  }
}

/// The tensor's first elements, repeated if they are too few, in another shape.
Tensor resized(const Tensor& tensor, const Shape& shape) {
  const Tensor dense = tensor.to_host();
  Tensor result(tensor.dtype(), shape);
  for (std::size_t i = 0; i < result.size() && dense.size() > 0; ++i)
    result.set(i, dense.get(i % dense.size()));
  return result;
}

TensorMap with_shapes(const TensorMap& tensors, const std::function<Shape(Shape)>& change) {
  TensorMap result;
  for (const auto& [name, tensor] : tensors) result.set(name, resized(tensor, change(tensor.shape())));
  return result;
}

/// The op must blame the caller itself. An error that has a place came from the builder, or is a fault.
void check_is_clear(const OpDef& op, const Error& error) {
  const Diagnostic& diagnostic = error.diagnostic();
  INFO(std::string(error.what()));
  CHECK(has(diagnostic.message, op.id + ": "));
  CHECK_FALSE(diagnostic.fix.empty());
  const ErrorCode code = diagnostic.code;
  const bool is_checked_late = code == ErrorCode::assertion || code == ErrorCode::shape_mismatch ||
                               code == ErrorCode::empty_input || code == ErrorCode::invalid_argument;
  CHECK((is_checked_late || diagnostic.location.line == 0));
  CHECK_NE(code, ErrorCode::internal);
}

/// On the reference, which finds any fault, at the CPU's tiling and a GPU's.
void check_runs_or_refuses(const OpDef& op, const TensorMap& tensors, const Attributes& attributes) {
  std::string types;
  for (const auto& [name, tensor] : tensors) {
    types += " " + name + "=" + std::string(name_of(tensor.dtype())) + Attribute(tensor.shape()).to_string();
  }
  INFO("given", types);
  for (const Target& target : {Target::cpu(16, 32), Target::cuda()}) {
    try {
      test::Place{"reference", target}.run(op, to_inputs(tensors), attributes);
    } catch (const Error& error) {
      return check_is_clear(op, error);
    }
  }
}

void check_is_expected(const OpDef& op, const Fixture& fixture, const TensorMap& results) {
  for (const auto& [name, expected] : fixture.expected) {
    Tolerance tolerance = op.tolerance;
    if (is_float(expected.dtype()) && size_of(expected.dtype()) == 2) tolerance.rtol += 0x1p-7;
    CHECK_EQ(compare(results, {{name, expected}}, tolerance).value_or(Difference{}).message, "");
  }
}

}  // namespace

TEST_CASE("with no elements, or at rank 0, every op runs without a fault or gives a clear error") {
  for_each_fixture([](const OpDef& op, const Fixture& fixture) {
    std::set<std::int64_t> sizes;
    for (const auto& [name, tensor] : fixture.inputs)
      sizes.insert(tensor.shape().begin(), tensor.shape().end());
    for (const std::int64_t size : sizes) {
      const auto emptied = [&](Shape shape) {
        std::ranges::replace(shape, size, 0);
        return shape;
      };
      check_runs_or_refuses(op, with_shapes(fixture.inputs, emptied), fixture.attributes);
    }
    check_runs_or_refuses(op, with_shapes(fixture.inputs, [](const Shape&) { return Shape{}; }),
                          fixture.attributes);
  });
}

TEST_CASE("every op takes another rank, size or type of an input, or gives an error that names the op") {
  for_each_fixture([](const OpDef& op, const Fixture& fixture) {
    if (&fixture != op.fixtures.data()) return;
    for (const auto& [name, tensor] : fixture.inputs) {
      std::vector<Tensor> others;
      for (const DType type : {boolean, u8, i32, i64, f16, f64}) others.push_back(tensor.cast(type));
      Shape shape = tensor.shape();
      shape.push_back(2);
      others.push_back(resized(tensor, shape));
      shape.pop_back();
      if (!shape.empty()) {
        others.push_back(resized(tensor, {shape.begin() + 1, shape.end()}));
        ++shape.back();
        others.push_back(resized(tensor, shape));
      }
      for (const Tensor& other : others) {
        TensorMap inputs = fixture.inputs;
        inputs.set(name, other);
        check_runs_or_refuses(op, inputs, fixture.attributes);
      }
    }
  });
}

TEST_CASE("every op reads inputs that are not contiguous") {
  const Registry registry = Registry::builtin();
  for_each_fixture([&](const OpDef& op, const Fixture& fixture) {
    OpInputs inputs = to_inputs(fixture.inputs);
    for (const auto& [name, tensor] : fixture.inputs) {
      Shape shape = tensor.shape();
      if (shape.empty()) continue;
      shape.back() *= 2;
      const Tensor spaced = Tensor(tensor.dtype(), shape).slice(-1, 0, shape.back(), 2);
      spaced.copy_from(tensor);
      inputs.at(name) = spaced;
    }
    check_is_expected(op, fixture, registry.run(op.id, inputs, fixture.attributes));
  });
}

TEST_CASE("every op gives the same with a dimension that is a name, or says that it must be a number") {
  for_each_fixture([](const OpDef& op, const Fixture& fixture) {
    std::set<std::int64_t> sizes;
    for (const auto& [name, tensor] : fixture.inputs)
      sizes.insert(tensor.shape().begin(), tensor.shape().end());
    sizes.erase(1);  // Only the number 1 is broadcast.
    for (const std::int64_t size : sizes) {
      INFO("with a name for ", size);
      OpInputs specs;
      for (const auto& [name, tensor] : fixture.inputs) {
        TensorSpec spec = TensorSpec::of(tensor);
        std::ranges::replace(spec.shape, TensorSpec::Dim(size), TensorSpec::Dim("some_size"));
        specs.emplace(name, spec);
      }
      for (const Target& target : {Target::cpu(16, 32), Target::cuda()}) {
        try {
          const OpProgram built(op, specs, fixture.attributes, {.target = target});
          check_is_expected(op, fixture,
                            evaluate(built.program(), built.arguments(to_inputs(fixture.inputs))));
        } catch (const Error& error) {
          check_is_clear(op, error);
          CHECK_MESSAGE(has(error.what(), "must be a number"), std::string(error.what()));
        }
      }
    }
  });
}

TEST_CASE("every op passes its fixtures everywhere, and its backward is registered") {
  const Registry registry = Registry::builtin();
  for (const std::string& id : registry.ids()) {
    const OpDef& op = registry.at(id);
    INFO(id);
    CHECK((op.backward.empty() || registry.contains(op.backward)));
    test::in_each_place([&](const Place& place) { CHECK_NOTHROW(check(op, place.target, place.runner())); });
  }
}

TEST_CASE("the reference finds no fault in any op's fixtures at the remaining tilings") {
  const Registry registry = Registry::builtin();
  for (const std::string& id : registry.ids()) {
    // AVX2, SSE and NEON. The places above have AVX-512's and CUDA's.
    for (const Target& target :
         {Target::vulkan(), Target::cpu(8, 16), Target::cpu(4, 16), Target::cpu(4, 32)}) {
      INFO(id, ", tiled for ", target.name(), " with ", target.vector_lanes(), " lanes");
      CHECK_NOTHROW(check(registry.at(id), target));
    }
  }
}

TEST_CASE("ln_scale_backward gives exact bits, under the caller's names, in a region named by its id") {
  const Tensor input = Tensor::of<float>({1, 2, 3, 4});
  const Tensor scale = Tensor::of<float>({0.5, 2, 1, 0.1F});
  const OpInputs inputs = {{"input", input}, {"scale", scale}, {"grad_out", Tensor::of<float>({1, 1, 1, 1})}};
  test::in_each_place([&](const Place& place) {
    const OpProgram built(
        Registry::builtin().at("ln_scale_backward"), inputs, {},
        {.target = place.target, .names = {{"input", "x"}, {"grad_out", "dy"}, {"grad_x", "dx"}}});
    std::string names;
    for (const BufferInfo& buffer : built.program().buffers()) names += buffer.name + " ";
    CHECK_EQ(names, "x scale dy dx grad_scale ");
    CHECK(has(built.program().to_text(), "region \"ln_scale_backward\""));
    CHECK_EQ(difference(place.runner()(built.program(), built.arguments(inputs)),
                        {{"dx", scale}, {"grad_scale", input}}),
             "");
  });
}

TEST_CASE("a mistake that the rehearsal of an op cannot see is still an ordinary error") {
  const OpInputs inputs = {{"input", Tensor(f32, {2})}, {"scale", Tensor(f32, {2})}};
  const BuildOptions clash = {.names = {{"input", "x"}, {"scale", "x"}}};
  CHECK_EQ(error_of([&] { OpProgram(Registry::builtin().at("ln_scale"), inputs, {}, clash); }).code,
           ErrorCode::duplicate_name);
}

TEST_CASE("a hand-built program returns both its write and its read_write buffer") {
  Builder b("accumulate");
  const Array x = b.read("x", f32, {3});
  const Array doubled = b.write("doubled", f32, {3});
  const Array total = b.read_write("total", f32, {3});
  b.kernel("main", {{3}, {1}}, [&](Kernel& k) {
    doubled(k.local_index) = 2 * x(k.local_index);
    total(k.local_index) += x(k.local_index);
  });
  const Arguments arguments = {{"x", Tensor::of<float>({1, 2, 3})},
                               {"total", Tensor::of<float>({10, 20, 30})}};
  CHECK_EQ(
      difference(test::check_everywhere(b.finish(), arguments),
                 {{"doubled", Tensor::of<float>({2, 4, 6})}, {"total", Tensor::of<float>({11, 22, 33})}}),
      "");
}

TEST_CASE("one call goes from an id and tensors to a result, on any device") {
  const Registry registry = Registry::builtin();
  const Tensor x = Tensor::of<float>({1, 2});
  CHECK_EQ(registry.run("add", {{"lhs", x}, {"rhs", x}})["out"].to_vector<float>(), Floats{2, 4});
  for (const Device& device : test::devices()) {
    const Tensor there = device.upload(x);
    CHECK_EQ(registry.run(device, "mul", {{"lhs", there}, {"rhs", there}})["out"].to_vector<float>(),
             Floats{1, 4});
  }
}

TEST_CASE("an op composes with casts and arithmetic, through its views and sinks") {
  Builder b("fused");
  const Array bytes = b.read("bytes", u8, {2, 3});
  const Array result = b.write("result", i32, {2, 3});
  const TensorType type{f32, {2, 3}};
  const View widened(type, [&](const Dims& at) { return cast(f32, bytes.at(at)); });
  const Sink negated(type, [&](const Dims& at, const Expr& value) { result.at(at) = cast(i32, -value); });
  emit(Registry::builtin().at("mul"), b,
       {{{"lhs", type}, {"rhs", type}},
        [&](const std::string&) { return View(widened); },
        [&](const OutputRequest&) { return Sink(negated); }});
  const Tensor given = Tensor::of<std::uint8_t>({1, 2, 3, 4, 5, 6}, {2, 3});
  CHECK_EQ(evaluate(b.finish(), {{"bytes", given}})["result"].to_vector<std::int32_t>(),
           std::vector{-1, -4, -9, -16, -25, -36});
}

TEST_CASE("a user's op is added and checked like any other") {
  Registry registry = Registry::builtin();
  registry.add(reverse_op());
  CHECK_NOTHROW(check(registry.at("reverse")));
  CHECK_FALSE(Registry::builtin().contains("reverse"));
  CHECK_EQ(error_of([&] { registry.add(reverse_op()); }).code, ErrorCode::duplicate_name);

  OpDef wrong = reverse_op();
  wrong.fixtures[0].expected.set("out", Tensor::of<float>({3, 2, 0}));
  const Diagnostic mismatch = error_of([&] { check(wrong); });
  CHECK_EQ(mismatch.code, ErrorCode::mismatch);
  CHECK(has(mismatch.message, "reverse: fixture 1"));
  wrong.fixtures.clear();
  CHECK_EQ(error_of([&] { check(wrong); }).code, ErrorCode::usage);

  wrong.id = "negate_backward";
  registry.add(wrong);
  const Pointwise negate = pointwise("negate", "-x", [](const Expr& x) { return -x; });
  CHECK_EQ(error_of([&] { registry.add(negate); }).code, ErrorCode::duplicate_name);
  CHECK_FALSE(registry.contains("negate"));
  CHECK_EQ(
      error_of([&] { Registry().add(negate.fixture({.expected = {{"output", Tensor(f32, {})}}})); }).code,
      ErrorCode::unknown_name);
}

TEST_CASE("a mistake in a user's op is told in its own names, and points into no file of kiln's") {
  const auto report = [](const std::function<void(const View&, const Sink&)>& body) {
    OpDef op = reverse_op();
    op.emit = [&](const OpCall& call) {
      const View input = call.input("input");
      const Sink out = call.output("out", input.type());
      call.builder().kernel("main", {{1}, {1}}, [&](Kernel&) { body(input, out); });
    };
    const std::string text = Error(error_of([&] { check(op); })).what();
    CHECK_MESSAGE(!has(text, "op_program.cpp"), text);
    CHECK_MESSAGE(has(text, "while checking reverse: fixture 1"), text);
    return text;
  };
  CHECK(has(report([](const View& input, const Sink&) { input.load({0, 0}); }), "`input` has 1 dimension"));
  CHECK(has(report([](const View&, const Sink& out) { out.store({9}, 0); }), "writes out[9]"));
  CHECK(has(report([](const View&, const Sink&) {}), "out[0] is never written"));
}

TEST_CASE("a mistake gets a message that names the op and both sides") {
  Registry registry = Registry::builtin();
  registry.add(reverse_op());
  const auto message = [&](const std::string& id, const std::map<std::string, std::string>& specs,
                           const Attributes& attributes = {}) {
    return error_of([&] { OpProgram(registry.at(id), test::specs_of(specs), attributes); }).message;
  };
  CHECK_EQ(message("add", {{"lhs", "f32[2,3]"}, {"rhs", "f32[4]"}}),
           "add: `lhs` is [2, 3] and `rhs` is [4], which do not broadcast");
  CHECK_EQ(message("add", {{"lhs", "f32[2]"}, {"rhs", "f16[2]"}}), "add: `rhs` is f16, but `lhs` is f32");
  CHECK_EQ(message("exp", {{"input", "i32[2]"}}), "exp: `input` must be f16, bf16, f32 or f64, but is i32");
  CHECK_EQ(message("add", {{"lhs", "f32[2]"}}), "add: the input `rhs` is not given");
  CHECK_EQ(message("add", {{"lhs", "f32[2]"}, {"rsh", "f32[2]"}}), "add: there is no input `rsh`");
  CHECK_EQ(message("add", {{"lhs", "f32[1,1,1,1,1,1,1,1,1]"}}), "add: `lhs` has rank 9, past the limit of 8");
  CHECK(has(message("add", {{"lhs", "f32[65536,1]"}, {"rhs", "f32[65536]"}}), "2^32"));
  CHECK_EQ(message("ln_scale", {{"input", "f32[n,3]"}, {"scale", "f32[n,4]"}}),
           "ln_scale: `scale` is [n, 4], but must be [n, 3]: the shape of `input`");
  CHECK_EQ(message("reverse", {{"input", "f32[2,2]"}}),
           "reverse: `input` must have rank 1, but is [2, 2], of rank 2");
  CHECK_EQ(message("reverse", {{"input", "f32[n]"}}),
           "reverse: `input` is [n], but its axis -1 must be a number");
  const std::map<std::string, std::string> pair = {{"prediction", "f32[2]"}, {"target", "f32[2]"}};
  CHECK_EQ(message("smooth_l1", pair, {{"reduction", "avg"}}),
           "smooth_l1: the attribute `reduction` must be none, sum or mean, but is `avg`");
  CHECK_EQ(message("smooth_l1", pair, {{"beta", {1, 2}}}),
           "smooth_l1: the attribute `beta` must be a number, but is `[1,2]`");
  CHECK_EQ(message("smooth_l1", pair, {{"bta", 1}}), "smooth_l1: there is no attribute `bta`");
  CHECK_EQ(error_of([&] { registry.at("smooth_11"); }).fix, "did you mean `smooth_l1`?");
}

TEST_CASE("dimensions with different names are held equal at launch") {
  const OpProgram built(Registry::builtin().at("add"),
                        {{"lhs", TensorSpec::parse("f32[n]")}, {"rhs", TensorSpec::parse("f32[m]")}});
  const auto run = [&](const Tensor& rhs) {
    return evaluate(built.program(), built.arguments({{"lhs", Tensor::of<float>({1, 2})}, {"rhs", rhs}}));
  };
  CHECK_EQ(run(Tensor::of<float>({3, 4}))["out"].to_vector<float>(), Floats{4, 6});
  CHECK_EQ(error_of([&] { run(Tensor(f32, {3})); }).code, ErrorCode::shape_mismatch);
  CHECK_EQ(error_of([&] { run(Tensor(f32, {1, 2})); }).code, ErrorCode::shape_mismatch);
  CHECK_EQ(error_of([&] { run(Tensor(f64, {2})); }).code, ErrorCode::type_mismatch);
}

TEST_CASE("attributes and specs are read from text") {
  for (const std::string text : {"true", "-3", "1e-05", "2.0", "-inf", "mean", "[2,1]", "[]"}) {
    CHECK_EQ(Attribute::parse(text).to_string(), text);
  }
  const Attributes given = {{"stride", Attribute::parse("[ 2, 1 ]")}, {"padding", Attribute::parse("+3")}};
  CHECK_EQ(given.integers("stride", 2), Shape{2, 1});
  CHECK_EQ(given.integers("padding", 2), Shape{3, 3});
  CHECK_EQ(given.number("padding"), 3.0);
  CHECK_EQ(error_of([&] { given.integers("stride", 3); }).code, ErrorCode::invalid_argument);
  for (const std::string text : {"", "1.5.2", "[1,]", "[0.5]", "[[1]]", "two words"}) {
    CHECK_EQ(error_of([&] { Attribute::parse(text); }).code, ErrorCode::invalid_argument);
  }
  CHECK((TensorSpec::parse("bf16[rows, 8]").shape == std::vector<TensorSpec::Dim>{"rows", 8}));
  for (const std::string text : {"f32", "f33[2]", "f32[-1]", "f32[2", "f32[if]", "f32[2,,3]"}) {
    CHECK_EQ(error_of([&] { TensorSpec::parse(text); }).code, ErrorCode::invalid_argument);
  }
}
