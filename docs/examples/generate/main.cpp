// kiln-generate: continues a text with a Llama or a GPT-2.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <future>
#include <optional>
#include <sstream>

#include <fmt/ranges.h>
#include <kiln/error.h>
#include <kiln/files.h>

#include "command.h"
#include "decoder.h"
#include "sampler.h"
#include "tokenizer.h"

using kiln::Error;
using kiln::ErrorCode;

namespace {

struct Options {
  std::string model, prompt, trace;
  int tokens = 32, chunk = 512;
  Sampling sampling;
  bool file = false, tokenize = false, check = false, bench = false, profile = false;
  bool quantize_input = false, perplexity = false, invariant = false;
};

std::string text_in(const std::string& path) {
  std::error_code unknown;
  const std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path, unknown))
    throw Error(ErrorCode::io, fmt::format("cannot read `{}`", path),
                "with --file, PROMPT must name a text file.");
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

void check_length(std::int64_t prompt, std::int64_t more, std::int64_t context) {
  // The last token is printed, but never read.
  if (prompt + more - 1 <= context) return;
  throw Error(ErrorCode::limit_exceeded,
              fmt::format("the prompt has {} tokens and {} are to follow, but the model can read only {}",
                          prompt, more, context),
              prompt > context ? "shorten the prompt."
                               : fmt::format("give --tokens {} or less.", context + 1 - prompt));
}

/// It is compiled in, so it is rounded up for other prompts to find their kernels on disk.
std::int64_t cache_length(std::int64_t prompt, int more) {
  constexpr std::int64_t step = 256;
  return (prompt + std::max(more - 1, 0) + step - 1) / step * step;
}

std::vector<float> read_in_chunks(Decoder& decoder, std::span<const int> tokens, int position, int chunk) {
  for (; std::ssize(tokens) > chunk; tokens = tokens.subspan(chunk), position += chunk)
    decoder.read(tokens.first(chunk), position);
  return decoder.read(tokens, position);
}

/// Times the prompt, and the steps that follow it, once the memory that they use is warm.
void bench(Decoder& decoder, const std::vector<int>& prompt, const Options& options) {
  constexpr int repeats = 5;
  Sampler sampler(options.sampling);
  std::vector<double> prompts(repeats);
  std::vector<double> steps;
  int next = 0;
  for (double& ms : prompts)
    ms = time_ms([&] { next = sampler.pick(read_in_chunks(decoder, prompt, 0, options.chunk)); });
  for (int i = 0; i + 1 < options.tokens; ++i)
    steps.push_back(
        time_ms([&] { next = sampler.pick(decoder.read({&next, 1}, static_cast<int>(prompt.size()) + i)); }));
  show(fmt::format("{{\"prompt_ms\": {:.3f}, \"token_ms\": {:.3f}}}\n", median(prompts), median(steps)));
}

/// How well the model foresees each token of a text from those before it.
void show_perplexity(Decoder& decoder, const std::vector<int>& tokens) {
  if (tokens.size() < 2) throw Error(ErrorCode::usage, "one token has no perplexity", "give a longer text.");
  double surprise = 0;
  for (std::size_t at = 0; at + 1 < tokens.size(); ++at) {
    const std::vector<float> scores = decoder.read({&tokens[at], 1}, static_cast<int>(at));
    double odds = 0;
    for (const float score : scores) odds += std::exp(double{score} - scores[tokens[at + 1]]);
    surprise += std::log(odds);
  }
  show(fmt::format("{:.4f}\n", std::exp(surprise / static_cast<double>(tokens.size() - 1))));
}

void generate(const Options& options, const kiln::Device& device, const kiln::CompileOptions& compiling) {
  check_output(options.trace);
  if (options.sampling.top_p > 1)
    throw Error(ErrorCode::usage, "--top-p is a probability, but is above 1", "give a number such as 0.9.");
  std::error_code unknown;
  const bool is_file =
      std::filesystem::is_regular_file(options.model, unknown) || options.model.ends_with(".gguf");
  const std::unique_ptr<Checkpoint> checkpoint =
      is_file ? open_gguf(options.model) : open_folder(options.model);
  const Config& config = checkpoint->config();
  auto loading = std::async([&] { return Tokenizer(*checkpoint); });
  const std::string prompt = options.file ? text_in(options.prompt) : options.prompt;
  std::optional<Decoder> compiled;
  const auto compile = [&](std::int64_t length) {
    const auto fitting = static_cast<int>(std::min<std::int64_t>(length, config.context));
    compiled.emplace(Model(*checkpoint, device, fitting, options.quantize_input), device, compiling,
                     options.invariant, options.check);
  };
  // A token has at least a byte, so for a short prompt the model need not wait for the tokeniser.
  const std::int64_t at_most = cache_length(std::ssize(prompt) + 1, options.tokens);
  if (!options.tokenize && at_most == cache_length(1, options.tokens) && at_most <= config.context)
    compile(at_most);
  const Tokenizer tokenizer = loading.get();
  std::vector<int> tokens = tokenizer.encode(prompt);
  if (options.tokenize) return show(fmt::format("{}\n", fmt::join(tokens, " ")));
  if (tokens.empty()) tokens = {config.ends[0]};
  check_length(std::ssize(tokens), options.tokens, config.context);
  // SentencePiece adds spaces, and so may give more tokens than that.
  if (const std::int64_t length = cache_length(std::ssize(tokens), options.tokens);
      !compiled || length > at_most)
    compile(length);

  Decoder& decoder = *compiled;
  if (options.bench) return bench(decoder, tokens, options);
  if (options.perplexity) return show_perplexity(decoder, tokens);
  Sampler sampler(options.sampling);
  std::vector<float> logits;
  std::string unfinished, profiles;
  for (int made = 0, position = 0; made < options.tokens; ++made) {
    const std::vector<float> scores =
        read_in_chunks(decoder, std::span(tokens).subspan(position), position, options.chunk);
    const int next = sampler.pick(scores);
    const bool is_end = std::ranges::count(config.ends, next) != 0;
    position = static_cast<int>(tokens.size());
    if (options.profile && (made == 0 || made + 1 == options.tokens || is_end))
      profiles +=
          fmt::format("\n{}:\n{}", made == 0 ? "The prompt" : "The last token", decoder.profile().to_text());
    tokens.push_back(next);
    if (!options.trace.empty()) logits.insert(logits.end(), scores.begin(), scores.end());
    if (is_end) break;
    unfinished += tokenizer.bytes_of(next);
    show(take_text(unfinished, true));
  }
  show(take_text(unfinished, false) + '\n' + profiles);
  if (options.trace.empty()) return;
  const kiln::Shape rows = {std::ssize(logits) / config.vocabulary, config.vocabulary};
  kiln::write_safetensors(options.trace,
                          {{"tokens", kiln::Tensor::of(tokens)}, {"logits", kiln::Tensor::of(logits, rows)}});
}

}  // namespace

int main(int count, char** words) {
  Options options;
  const Command command = {
      "kiln-generate",
      "Continues a text with a Llama or a GPT-2, such as HuggingFaceTB/SmolLM2-135M-Instruct.",
      {{"MODEL", &options.model,
        "A GGUF file, or a folder of config.json, model.safetensors and tokenizer.json", 0, true},
       {"PROMPT", &options.prompt, "The text. Put -- ahead of one that starts with a dash", 0, true},
       {"--tokens", &options.tokens, "How many to add, unless the model ends the text sooner"},
       {"--temperature", &options.sampling.temperature,
        "Above 0, tokens are drawn at random, and more freely as it rises"},
       {"--top-k", &options.sampling.top_k, "Draws only from this many of the likeliest; 0 is all"},
       {"--top-p", &options.sampling.top_p, "Draws only from the likeliest whose chances add up to this"},
       {"--seed", &options.sampling.seed, "Of the draws"},
       {"--chunk", &options.chunk, "Reads the prompt this many tokens at a time", 1},
       {"--invariant", &options.invariant, "Gives the same bits with any chunks, processor or CUDA card"},
       {"--file", &options.file, "PROMPT names a file that holds the text"},
       {"--tokenize", &options.tokenize, "Only prints the prompt's tokens"},
       {"--perplexity", &options.perplexity, "Only prints the prompt's perplexity"},
       {"--quantize-input", &options.quantize_input,
        "Is faster: rounds the input of each quantised matrix to 8 bits, and the cache to 16"},
       {"--trace", &options.trace, "Saves the tokens and each step's logits in this safetensors file"},
       {"--check", &options.check, "Also runs each step on the reference, which finds any fault"},
       {"--profile", &options.profile, "Also prints where the time of the prompt, and of a token, goes"},
       {"--bench", &options.bench, "Prints times as JSON, in place of the text"}}};
  return run_command(command, {words, words + count}, std::bind_front(generate, std::cref(options)));
}
