#include "tests/support/random_program.h"

#include <cstdlib>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <kiln/evaluate.h>

#include "ir/module.h"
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
    const int m = dice_.between(1, 5);
    size("n", n);
    size("m", m);
    size("blocks", dice_.between(1, 3));
    if (dice_.percent(30)) text_ += shrinkable("require n > 0 && n <= 150 && m < 6, \"sizes\"\n");
    for (int i = dice_.between(1, 3); i > 0; --i) scalar("p" + std::to_string(i));
    for (int i = dice_.between(2, 3); i > 0; --i) input("in" + std::to_string(i), n, m);
    roomy_input();
    if (dice_.percent(20)) text_ += random_kernel(dice_, scope_, "a", false);
    text_ += random_kernel(dice_, scope_, "", plants_fault);
    return {fill("program random {\n#0}\n", {text_}), arguments_};
  }

 private:
  void size(const std::string& name, int value) {
    text_ += fill("param #0: u32\n", {name});
    arguments_.push_back({name, Scalar(value).cast(u32)});
    scope_.values.push_back({name, u32, true});
  }

  void scalar(const std::string& name) {
    const DType type = dice_.any_type();
    text_ += shrinkable(fill("param #0: #1\n", {name, spell(type)}));
    arguments_.push_back({name, dice_.value(type)});
    text_ += shrinkable(fill("let from_#0 = #1\n", {name, scope_.tame(type, name)}));
    scope_.values.push_back({"from_" + name, type, true});
  }

  void input(const std::string& name, int n, int m) {
    const DType type = dice_.any_type();
    const bool is_matrix = dice_.percent(40);
    const Tensor tensor(type, is_matrix ? Shape{n, m} : Shape{n});
    for (std::size_t i = 0; i < tensor.size(); ++i) tensor.set(i, dice_.value(type));
    arguments_.push_back({name, tensor});
    text_ += shrinkable(fill("buffer #0: read #1[#2]\n", {name, spell(type), is_matrix ? "n, m" : "n"}));
    scope_.arrays.push_back({name, type, {"n"}, true});
    if (is_matrix) scope_.arrays.back().dims.emplace_back("m");
    if (dice_.percent(50)) view(name, type, is_matrix);
  }

  void roomy_input() {
    const DType type = dice_.any_type();
    arguments_.push_back({"roomy", random_tensor(type, {RandomExpressions::room}, dice_.bits())});
    arguments_.push_back({"room", Scalar(RandomExpressions::room).cast(u32)});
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
    text_ +=
        shrinkable(fill("view #0: #1[#2#3] of #4#5\n", {array.name, spell(array.type), array.dims[0],
                                                        array.dims.size() > 1 ? ", n" : "", base, layout}));
    scope_.arrays.push_back(array);
  }

  Dice dice_;
  RandomExpressions scope_;
  std::string text_;
  Arguments arguments_;
};

/// The results, or the error.
struct Outcome {
  TensorMap results;
  std::optional<Error> error;

  explicit Outcome(const std::function<TensorMap()>& run) {
    try {
      results = run();
    } catch (const Error& thrown) {
      error = thrown;
    }
  }
  std::string_view kind() const { return error ? name_of(error->code()) : "results"; }
};

Trial make_trial(const std::string& text, Arguments arguments, std::uint64_t seed) {
  Trial trial{parse(text), std::move(arguments), {}};
  const ir::Module& module = ir::module_of(trial.program);
  std::erase_if(trial.arguments,
                [&](const Argument& argument) { return module.find(argument.name) == nullptr; });
  if (seed % 3 == 0) {
    const auto is_size = [](const Argument& argument) {
      return argument.name == "n" || argument.name == "m";
    };
    for (const Argument& argument : trial.arguments) {
      if (is_size(argument)) trial.options.fixed.emplace(argument.name, std::get<Scalar>(argument.value));
    }
  }
  trial.options.unchecked = seed % 8 == 1;
  return trial;
}

struct Verdict {
  std::string kinds;       // Of both outcomes: shrinking keeps to these, and so to one bug.
  std::string difference;  // Empty if they agree.
};

Verdict judge(const Trial& trial, const Runner& run, bool may_fault) {
  const Outcome expected([&] { return evaluate(trial.program, trial.arguments, {.threads = 1}); });
  if (expected.error && (!may_fault || expected.error->code() > ErrorCode::assertion)) {
    return {std::string(expected.kind()),
            fmt::format("the reference refuses it: {}", expected.error->what())};
  }
  const Outcome actual([&] { return run(trial); });
  Verdict verdict{fmt::format("expected {}, and got {}", expected.kind(), actual.kind()), ""};
  if (expected.kind() != actual.kind()) {
    verdict.difference =
        fmt::format("{}\n{}", verdict.kinds, (actual.error ? actual : expected).error->what());
  } else if (!expected.error) {
    verdict.difference = difference(actual.results, expected.results);
  }
  return verdict;
}

std::string describe(const Trial& trial) {
  std::string text = trial.options.unchecked ? "# unchecked\n" : "";
  for (const Argument& argument : trial.arguments) {
    text +=
        fmt::format("# {}{}=", trial.options.fixed.contains(argument.name) ? "fixed " : "", argument.name);
    if (const auto* tensor = std::get_if<Tensor>(&argument.value)) {
      for (std::size_t i = 0; i < tensor->size(); ++i)
        text += (i == 0 ? "[" : ",") + tensor->get(i).to_string();
      text += "]\n";
    } else {
      text += std::get<Scalar>(argument.value).to_string() + "\n";
    }
  }
  return text + trial.program.to_text();
}

std::uint64_t from_environment(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

}  // namespace

RandomProgram random_program(std::uint64_t seed, Numerics numerics, bool plants_fault) {
  return ProgramGenerator(seed, numerics).run(plants_fault);
}

std::string find_mismatch(std::uint64_t seed, const Runner& run, Numerics numerics) {
  const bool plants_fault = seed % 4 == 0;
  const RandomProgram random = random_program(seed, numerics, plants_fault);
  const auto trial_of = [&](const std::string& text) { return make_trial(text, random.arguments, seed); };
  Verdict verdict = judge(trial_of(without_marks(random.marked_text)), run, plants_fault);
  if (verdict.difference.empty()) return "";
  const std::string small = shrink(random.marked_text, [&](const std::string& text) {
    try {
      Verdict now = judge(trial_of(text), run, plants_fault);
      if (now.difference.empty() || now.kinds != verdict.kinds) return false;
      verdict = std::move(now);
      return true;
    } catch (const Error&) {
      return false;  // It lost a declaration that it needs.
    }
  });
  return fmt::format("seed {}: {}\n{}", seed, verdict.difference, describe(trial_of(small)));
}

void for_each_seed(std::uint64_t count, const std::function<void(std::uint64_t seed)>& check) {
  const std::uint64_t first = from_environment("KILN_RANDOM_SEED", 1);
  const std::uint64_t end = first + from_environment("KILN_RANDOM_PROGRAMS", count);
  for (std::uint64_t seed = first; seed < end; ++seed) {
    CAPTURE(seed);
    check(seed);
  }
}

void check_random_programs(std::uint64_t count, const Runner& run, Numerics numerics) {
  for_each_seed(count, [&](std::uint64_t seed) {
    const std::string mismatch = find_mismatch(seed, run, numerics);
    CHECK_MESSAGE(mismatch.empty(), mismatch);
  });
}

}  // namespace kiln::test
