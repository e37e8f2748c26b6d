#include "tests/support/random_program.h"

#include "tests/support/checks.h"
#include "tests/support/random_kernel.h"
#include "tests/support/shrink.h"

namespace kiln::test {

namespace {

class ProgramGenerator {
 public:
  ProgramGenerator(std::uint64_t seed, Numerics numerics) : dice_(seed), scope_(dice_, numerics) {}

  RandomProgram run(bool plants_fault) {
    const int n = dice_.percent(30) ? dice_.pick<int>({1, 8, 32, 64, 128}) : dice_.between(1, 150);
    // Compiling takes nearly all of the time, and more than twice as long for twice the code.
    const bool is_long = dice_.percent(4);
    scope_.length = is_long ? dice_.between(5, 12) : dice_.between(1, 4);
    scope_.budget = is_long ? 60 : dice_.between(3, 7);
    size("n", n);
    size("m", dice_.between(1, 5));
    size("blocks", dice_.between(1, 3));
    if (dice_.percent(30)) text_ += shrinkable("require n > 0 && n <= 150 && m < 6, \"sizes\"\n");
    for (int i = dice_.between(1, 3); i > 0; --i) scalar("p" + std::to_string(i));
    for (int i = dice_.between(2, 3); i > 0; --i) input("in" + std::to_string(i));
    roomy_input();
    if (dice_.percent(is_long ? 30 : 5)) text_ += random_kernel(dice_, scope_, "a", false);
    text_ += random_kernel(dice_, scope_, "", plants_fault);
    return {fill("program random {\n#0}\n", {text_}), scope_.arguments};
  }

 private:
  void size(const std::string& name, int value) {
    text_ += fill("param #0: u32\n", {name});
    scope_.sizes[name] = value;
    scope_.arguments.push_back({name, Scalar(value).cast(u32)});
    scope_.values.push_back({name, u32, true});
  }

  void scalar(const std::string& name) {
    const DType type = dice_.any_type();
    text_ += shrinkable(fill("param #0: #1\n", {name, spell(type)}));
    scope_.arguments.push_back({name, dice_.value(type)});
    text_ += shrinkable(fill("let from_#0 = #1\n", {name, scope_.tame(type, name)}));
    scope_.values.push_back({"from_" + name, type, true});
  }

  void input(const std::string& name) {
    NamedArray array{name, dice_.any_type(), {"n"}, true};
    const bool is_matrix = dice_.percent(40);
    if (is_matrix) array.dims.emplace_back("m");
    array.is_input = true;
    scope_.give(array);
    text_ += shrinkable(fill("buffer #0\n", {array.declaration("read ")}));
    scope_.arrays.push_back(array);
    if (dice_.percent(50)) view(name, array.type, is_matrix);
  }

  void roomy_input() {
    const DType type = dice_.any_type();
    scope_.arguments.push_back({"roomy", random_tensor(type, {RandomExpressions::room}, dice_.bits())});
    scope_.arguments.push_back({"room", Scalar(RandomExpressions::room).cast(u32)});
    text_ += "param room: u32\n" + shrinkable(fill("buffer roomy: read #0[room]\n", {spell(type)}));
    scope_.arrays.insert(scope_.arrays.end(), 2,
                         {"roomy", type, {"room"}, true});  // To be picked more often.
  }

  void view(const std::string& base, DType base_type, bool of_matrix) {
    NamedArray array{base + "_view", dice_.any_type(), {"n"}, true};
    if (size_of(array.type) > size_of(base_type)) array.type = base_type;
    std::string layout;
    if (!of_matrix && dice_.percent(50)) {
      array.dims = {"3", "n"};
      layout = " strides(0, 1)";
    } else if (of_matrix && dice_.percent(50)) {
      array.dims = {"m", "n"};
      layout = " strides(1, i64(m))";
    } else if (of_matrix) {
      layout = " strides(m) offset(m - 1)";
    }
    text_ += shrinkable(fill("view #0 of #1#2\n", {array.declaration(), base, layout}));
    scope_.arrays.push_back(array);
  }

  Dice dice_;
  RandomExpressions scope_;
  std::string text_;
};

}  // namespace

RandomProgram random_program(std::uint64_t seed, Numerics numerics, bool plants_fault) {
  return ProgramGenerator(seed, numerics).run(plants_fault);
}

}  // namespace kiln::test
