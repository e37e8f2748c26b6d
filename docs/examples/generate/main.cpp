// kiln-generate: continues a text with a GPT-2, taking the likeliest token each time.

#include <filesystem>
#include <fstream>
#include <sstream>

#include <fmt/ranges.h>
#include <kiln/error.h>

#include "command.h"
#include "gpt2.h"
#include "tokenizer.h"

using kiln::Error;
using kiln::ErrorCode;

namespace {

struct Options {
  std::string folder, prompt, trace;
  int tokens = 32;
  bool file = false, tokenize = false, check = false, bench = false, profile = false;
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

/// Times the prompt, and the steps that follow it, once the memory that they use is warm.
void bench(Gpt2& model, const std::vector<int>& prompt, int tokens) {
  constexpr int repeats = 5;
  std::vector<double> prompts(repeats);
  std::vector<double> steps;
  int next = 0;
  for (double& ms : prompts) ms = time_ms([&] { next = model.read(prompt, 0); });
  for (int i = 0; i + 1 < tokens; ++i)
    steps.push_back(time_ms([&] { next = model.read({next}, static_cast<int>(prompt.size()) + i); }));
  show(fmt::format("{{\"prompt_ms\": {:.3f}, \"token_ms\": {:.3f}}}\n", median(prompts), median(steps)));
}

void generate(const Options& options, const kiln::Device& device) {
  check_output(options.trace);
  const ModelFolder folder(options.folder);
  const Config& config = folder.config();
  const Tokenizer tokenizer(folder);
  std::vector<int> tokens = tokenizer.encode(options.file ? text_in(options.prompt) : options.prompt);
  if (options.tokenize) return show(fmt::format("{}\n", fmt::join(tokens, " ")));
  if (tokens.empty()) tokens = {config.end_of_text};
  check_length(std::ssize(tokens), options.tokens, config.context);

  Gpt2 model(folder, device, options.check);
  if (options.bench) return bench(model, tokens, options.tokens);
  std::vector<float> logits;
  std::string unfinished, profiles;
  for (int made = 0, position = 0; made < options.tokens; ++made) {
    const int next = model.read({tokens.begin() + position, tokens.end()}, position);
    position = static_cast<int>(tokens.size());
    if (options.profile && (made == 0 || made + 1 == options.tokens || next == config.end_of_text))
      profiles +=
          fmt::format("\n{}:\n{}", made == 0 ? "The prompt" : "The last token", model.profile().to_text());
    tokens.push_back(next);
    if (!options.trace.empty())
      std::ranges::copy(model.logits().to_vector<float>(), std::back_inserter(logits));
    if (next == config.end_of_text) break;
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
      "Continues a text with a GPT-2 such as distilbert/distilgpt2.",
      {{"FOLDER", &options.folder, "It holds config.json, model.safetensors and tokenizer.json", 0, true},
       {"PROMPT", &options.prompt, "The text. Put -- ahead of one that starts with a dash", 0, true},
       {"--tokens", &options.tokens, "How many to add, unless the model ends the text sooner"},
       {"--file", &options.file, "PROMPT names a file that holds the text"},
       {"--tokenize", &options.tokenize, "Only prints the prompt's tokens"},
       {"--trace", &options.trace, "Saves the tokens and each step's logits in this safetensors file"},
       {"--check", &options.check, "Also runs each step on the reference, which finds any fault"},
       {"--profile", &options.profile, "Also prints where the time of the prompt, and of a token, goes"},
       {"--bench", &options.bench, "Prints times as JSON, in place of the text"}}};
  return run_command(command, {words, words + count},
                     [&](const kiln::Device& device) { generate(options, device); });
}
