// Each way to misuse the API either does not compile, or is an Error, or is harmless.

#include <algorithm>
#include <optional>

#include <doctest/doctest.h>
#include <kiln/kiln.h>

#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tests/support/folder.h"

using namespace kiln;
using test::error_of;
using test::has;

namespace {

using Floats = std::vector<float>;

template <class T>
concept Branches = requires(const T& x) { x ? 1 : 0; } || requires(const T& x) { static_cast<bool>(x); };
template <class T>
concept Assignable = requires(T& name, const Expr& value) { name = value; };
template <class T>
concept Accumulates = requires(T& name) { name += 1; };
template <class T>
concept LoopsWhile = requires(Kernel& k, const T& condition) { k.while_(condition, Kernel::Body()); };
template <class T>
concept GivesSpan = requires { std::declval<T>().template data<float>(); };

static_assert(Branches<int> && !Branches<Expr> && !Branches<Var> && !Branches<Element>);
static_assert(!Branches<decltype(Expr() < Expr())> && !std::totally_ordered<Expr>);
static_assert(!std::is_constructible_v<int, Expr> && !std::is_constructible_v<Expr, const char*>);
static_assert(!std::is_copy_constructible_v<Var>);
static_assert(!Assignable<Element> && std::is_assignable_v<Element, Expr>);
static_assert(Assignable<Expr> && !std::is_assignable_v<Expr, Expr>);
static_assert(Accumulates<Var> && !Accumulates<Expr> && !Accumulates<Element>);
static_assert(LoopsWhile<std::function<Expr()>> && !LoopsWhile<Expr> && !LoopsWhile<Var> &&
              !LoopsWhile<bool>);
static_assert(!std::is_invocable_v<decltype(atomic_add), Expr, int, Site>);
static_assert(!std::is_move_constructible_v<Builder> && !std::is_move_constructible_v<Kernel>);
static_assert(GivesSpan<Tensor&> && !GivesSpan<Tensor>);
static_assert(!GivesSpan<decltype(TensorMap()["y"])>);

const Grid one = {.workgroup = {1}, .groups = {1}};

Program doubling() {
  return parse(R"(program doubling {
    buffer y: read_write f32[2]
    kernel main workgroup(2) groups(1) { y[local_index] *= 2 }
  })");
}

/// An object that has been moved from.
template <class T>
std::unique_ptr<T> emptied(T value) {
  auto source = std::make_unique<T>(std::move(value));
  const T taken = std::move(*source);
  return source;
}

void check_refused(const std::string& words, const std::vector<std::function<void()>>& uses) {
  for (std::size_t i = 0; i < uses.size(); ++i) {
    INFO("use ", i);
    const std::string message = error_of(uses[i]).message;
    CHECK_MESSAGE(has(message, words), message);
  }
}

}  // namespace

TEST_CASE("nothing of one builder gets into another, by any door") {
  Builder other("other");
  const Expr n = other.param("n", u32);
  const Array foreign = other.read_write("foreign", u32, {4});

  Builder b("mine");
  const Array y = b.read_write("y", u32, {4});
  check_refused("another builder",
                {[&] { b.let("m", n); }, [&] { b.require(n > 0, "no"); }, [&] { b.read("x", f32, {n}); },
                 [&] { b.view("v", u32, {4}, foreign); }, [&] { b.view("v", u32, {1}, y, {.offset = n}); },
                 [&] { b.kernel("k", {{1}, {n}}, {}); }});
  other.kernel("outer", one, [&](Kernel& outer) {
    const Var v = outer.var("v", 0);
    b.kernel("inner", one, [&](Kernel& k) {
      check_refused("another builder",
                    {[&] { y(n); }, [&] { y(0) = v; }, [&] { v = y(0); }, [&] { k.local_index + n; },
                     [&] { foreign(0) = y(0); }, [&] { atomic_add(y(0), n); }, [&] { k.let("m", n); },
                     [&] { k.if_(n > 0, {}); }, [&] { k.for_("i", 0, n, {}); }, [&] { k.print("n", {n}); },
                     [&] { workgroup_shuffle(k.local_index, n); }});
    });
  });
}

TEST_CASE("nothing outlives its block, its kernel or its builder") {
  Expr value;
  std::optional<Var> variable;
  std::optional<Array> tile;
  std::optional<Array> buffer;
  {
    Builder b("scopes");
    const Array y = b.read_write("y", u32, {4});
    buffer = y;
    const auto check_all_gone = [&] {
      check_refused("outside its scope", {[&] { y(0) = value; }, [&] { y(value); }, [&] { value + 1; },
                                          [&] { y(0) = *variable; }, [&] { *variable += 1; }});
    };
    b.kernel("first", one, [&](Kernel& k) {
      tile = k.shared("tile", u32, {4});
      k.for_("i", 0, 4, [&](const Expr& i) {
        value = i;
        variable.emplace(k.var("v", 0));
      });
      check_all_gone();
      k.if_(
          y(0) == 0,
          [&] {
            value = y(1) + 1;
            variable.emplace(k.var("v", 0));
          },
          check_all_gone);
      value = k.local_index;
      variable.emplace(k.var("v", 0));
    });
    b.kernel("second", one, [&](Kernel&) {
      check_all_gone();
      check_refused("`tile` is used outside its scope", {[&] { (*tile)(0); }});
    });
    b.finish();
    check_refused("is finished", {[&] { b.finish(); }, [&] { b.param("n", u32); }, [&] { y(0); }});
  }
  check_refused("is finished", {[&] { value + 1; }, [&] { *variable = 1; }, [&] { (*buffer)(0) = 1; }});
}

TEST_CASE("what was moved from is refused") {
  Builder b("moves");
  const Array y = b.write("y", u32, {1});
  b.kernel("main", one, [&](Kernel& k) {
    const auto value = emptied(k.let("x", 1));
    const auto variable = emptied(k.var("v", 1));
    check_refused("no value", {[&] { y(0) = *value; }, [&] { y(*value); }, [&] { value->type(); }});
    check_refused("moved from",
                  {[&] { y(0) = *variable; }, [&] { *variable = 1; }, [&] { variable->type(); }});
  });

  const test::Folder folder;
  const Device& cpu = test::device("cpu");
  const Tensor data(f32, {2});
  write_safetensors(folder.path("y.safetensors"), {{"y", data}});
  const Executable live = cpu.compile(doubling());

  const auto program = emptied(doubling());
  const auto tensor = emptied(data);
  const auto device = emptied(cpu);
  const auto compiled = emptied(live);
  const auto launch = emptied(live.bind({{"y", data}}));
  const auto file = emptied(SafetensorsFile(folder.path("y.safetensors")));
  const auto op = emptied(OpProgram(Registry::builtin().at("neg"), {{"input", data}}));
  check_refused("moved from", {[&] { evaluate(*program, {}); },
                               [&] { cpu.compile(*program); },
                               [&] { to_spirv(*program); },
                               [&] { to_ptx(*program); },
                               [&] { evaluate(doubling(), {{"y", *tensor}}); },
                               [&] { live.run({{"y", *tensor}}); },
                               [&] { live.bind({{"y", *tensor}}); },
                               [&] { cpu.upload(*tensor); },
                               [&] { write_npy(folder.path("y.npy"), *tensor); },
                               [&] { write_safetensors(folder.path("z.safetensors"), {{"y", *tensor}}); },
                               [&] { compare({{"y", *tensor}}, {{"y", *tensor}}); },
                               [&] { device->name(); },
                               [&] { device->zeros(f32, {1}); },
                               [&] { device->compile(doubling()); },
                               [&] { compiled->run({}); },
                               [&] { compiled->bind({}); },
                               [&] { launch->start(); },
                               [&] { launch->wait(); },
                               [&] { launch->outputs(); },
                               [&] { file->names(); },
                               [&] { file->read("y"); },
                               [&] { op->program(); },
                               [&] { op->arguments({}); }});
  CHECK_EQ(folder.listing(), "y.safetensors");
  CHECK(has(emptied(Error(ErrorCode::io, "lost", "find it."))->what(), "moved from"));
}

TEST_CASE("a tensor outlives its device, its program and a launch that still runs") {
  for (const Device& each : test::devices()) {
    INFO(each.name());
    const Tensor y = [&] {
      const Device own = Device::open(each.name());
      const Tensor whole = own.upload(Tensor::of<float>({1, 2, 3}));
      own.compile(doubling()).bind({{"y", whole.slice(0, 1, 3)}}).start();
      return whole.slice(0, 0, 2);
    }();
    CHECK_EQ(y.to_vector<float>(), Floats{1, 4});
    y.copy_from(Tensor::of<float>({5, 6}));
    CHECK_EQ(each.upload(y).to_vector<float>(), Floats{5, 6});
    if (each.name() == "cpu") continue;
    check_refused("another " + each.name() + " device", {[&] { each.compile(doubling()).run({{"y", y}}); }});
    check_refused("on the " + each.name() + " device",
                  {[&] { y.data<float>(); }, [&] { evaluate(doubling(), {{"y", y}}); }});
  }
}

TEST_CASE("a launch holds the owner of the memory that it borrows") {
  auto memory = std::make_shared<Floats>(Floats{1, 2});
  const std::weak_ptr<Floats> watch = memory;
  std::optional<Launch> launch =
      test::device("cpu").compile(doubling()).bind({{"y", Tensor::borrow(memory->data(), f32, {2}, memory)}});
  memory.reset();
  launch->start();
  CHECK_EQ(launch->outputs()["y"].to_vector<float>(), Floats{2, 4});
  launch.reset();
  CHECK(watch.expired());
}

TEST_CASE("an option that makes no sense is refused") {
  const Program program = doubling();
  const Arguments arguments = {{"y", Tensor(f32, {2})}};
  for (const std::function<void()>& use : std::vector<std::function<void()>>{
           [] { Device::open("cpu", {.threads = -1}); }, [] { Device::open("metal"); },
           [] { Device::list("metal"); }, [] { Target::cpu(0, 16); },
           [&] { evaluate(program, arguments, {.threads = -1}); },
           [&] { evaluate(program, arguments, {.keep = {"nothing"}}); },
           [&] { test::device("cpu").compile(program, {.fixed = {{"nothing", 1}}}); },
           [&] { test::device("cpu").compile(program, {.arch = "sm_90"}); },
           [&] { to_ptx(program, {.arch = "haswell"}); }}) {
    CHECK_NE(error_of(use).code, ErrorCode::internal);
  }
}
