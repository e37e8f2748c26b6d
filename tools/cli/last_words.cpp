#include "tools/cli/last_words.h"

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <new>
#include <utility>

#include "backends/mlir/out_of_memory.h"

namespace kiln::cli {

namespace {

// Made beforehand, since by then nothing can be allocated.
struct LastWords {
  std::string out;
  std::string err;
  int status = 0;
  std::terminate_handler other_cause = nullptr;
  std::mutex speaker;
} words;

[[noreturn]] void speak() {
  words.speaker.lock();
  std::fputs(words.out.c_str(), stdout);
  std::fflush(stdout);
  std::fputs(words.err.c_str(), stderr);
  std::_Exit(words.status);
}

[[noreturn]] void on_terminate() {
  try {
    if (const std::exception_ptr thrown = std::current_exception()) std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    speak();
  } catch (...) {
    words.other_cause();
  }
  words.other_cause();
  std::abort();
}

}  // namespace

void set_last_words(std::string out, std::string err, int status) {
  words.out = std::move(out);
  words.err = std::move(err);
  words.status = status;
  words.other_cause = std::set_terminate(on_terminate);
  codegen::on_out_of_memory(speak);
}

}  // namespace kiln::cli
