// kiln-train: trains a small convolutional network on handwritten digits, and tests it on a fifth of them.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>

#include <fmt/core.h>
#include <kiln/error.h>
#include <kiln/files.h>

#include "command.h"
#include "network.h"

using kiln::Error;
using kiln::ErrorCode;
using kiln::Tensor;

namespace {

struct Options {
  std::string data, output, trace;
  int epochs = 20;
  int batch = 64;
  int seed = 0;
  float rate = 0.01F;
  bool bench = false, profile = false;
};

/// What each step was given and gave, so that another framework can repeat the run.
struct History {
  std::vector<std::int64_t> batches;
  std::vector<float> rates, losses;
  std::vector<double> ms;
};

void check_paths(const Options& options) {
  if (options.output.empty()) throw Error(ErrorCode::usage, "-o is empty", "name the file for the weights.");
  if (options.output == options.trace)
    throw Error(ErrorCode::usage, "-o and --trace name the same file", "give each its own.");
  for (const std::string& path : {options.output, options.trace}) {
    check_output(path);
    if (std::error_code unknown; std::filesystem::equivalent(path, options.data, unknown))
      throw Error(ErrorCode::usage, fmt::format("writing `{}` would replace the data", path),
                  "use another name.");
  }
}

void train(const Options& options, const kiln::Device& device, const kiln::CompileOptions& compiling) {
  check_paths(options);
  const Digits digits = Digits::read(options.data);
  std::mt19937 random(static_cast<unsigned>(options.seed));
  std::vector<std::int64_t> order(digits.labels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  const std::vector held_out(order.end() - digits.count() / 5, order.end());
  order.resize(order.size() - held_out.size());

  const std::int64_t batch = std::min<std::int64_t>(options.batch, std::ssize(order));
  const std::int64_t steps = std::ssize(order) / batch;  // In an epoch.
  kiln::TensorMap first_weights = random_weights(random);
  Trainer trainer(device, compiling, first_weights, batch);
  show(fmt::format("training on {} images, with {} held out\n", order.size(), held_out.size()));
  History history;
  for (int epoch = 0; epoch < options.epochs; ++epoch) {
    std::ranges::shuffle(order, random);
    double total = 0;
    for (std::int64_t step = 0; step < steps; ++step) {
      const std::span chosen(order.begin() + step * batch, static_cast<std::size_t>(batch));
      const float done =
          static_cast<float>(epoch * steps + step) / static_cast<float>(options.epochs * steps);
      const float rate = options.rate * (1 - done);
      float loss = 0;
      const double ms = time_ms([&] { loss = trainer.step(digits.pick(chosen), rate); });
      if (!std::isfinite(loss)) {
        throw Error(ErrorCode::non_finite, fmt::format("the loss is {} in epoch {}", loss, epoch + 1),
                    "give a lower --rate, or scale the images down.");
      }
      total += loss;
      if (options.bench) history.ms.push_back(ms);
      if (options.trace.empty()) continue;
      history.batches.insert(history.batches.end(), chosen.begin(), chosen.end());
      history.rates.push_back(rate);
      history.losses.push_back(loss);
    }
    show(fmt::format("epoch {} of {}: loss {:.4f}\n", epoch + 1, options.epochs,
                     total / static_cast<double>(steps)));
  }

  if (!options.trace.empty()) {
    first_weights.set("held_out", Tensor::of(held_out));
    first_weights.set("batches", Tensor::of(history.batches, {std::ssize(history.losses), batch}));
    first_weights.set("rates", Tensor::of(history.rates));
    first_weights.set("losses", Tensor::of(history.losses));
    kiln::write_safetensors(options.trace, first_weights);
  }
  kiln::write_safetensors(options.output, trainer.weights());
  if (options.bench) show(fmt::format("median step: {:.4f} ms\n", median(history.ms)));
  const std::int64_t correct = count_correct(device, compiling, trainer.weights(), digits.pick(held_out));
  show(fmt::format("held-out accuracy: {:.2f}%\n",
                   100 * static_cast<double>(correct) / static_cast<double>(held_out.size())));
  if (options.profile) show("\n" + trainer.profile().to_text());
}

}  // namespace

int main(int count, char** words) {
  Options options;
  const Command command = {
      "kiln-train",
      "Trains a small convolutional network on handwritten digits, with AdamW.",
      {{"DATA", &options.data, "A safetensors file: images (f32, [N,1,8,8]) and labels (i64, [N])", 0, true},
       {"-o,--output", &options.output, "The safetensors file to save the weights in", 0, true},
       {"--epochs", &options.epochs, "Passes over the data", 1},
       {"--batch", &options.batch, "Images in a step", 1},
       {"--rate", &options.rate, "The first learning rate, which falls evenly to 0"},
       {"--seed", &options.seed, "For the held-out fifth, the first weights and the batches"},
       {"--trace", &options.trace, "Saves those, and each step's rate and loss, in this safetensors file"},
       {"--profile", &options.profile, "Also prints where a step's time goes"},
       {"--bench", &options.bench, "Also prints how long a step takes"}}};
  return run_command(command, {words, words + count}, std::bind_front(train, std::cref(options)));
}
