#include "tools/cli/out_of_memory.h"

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
struct Report {
  std::string out;
  std::string err;
  int status = 0;
  std::terminate_handler other_cause = nullptr;
  std::mutex mutex;
} report;

[[noreturn]] void report_and_exit() {
  report.mutex.lock();
  std::fputs(report.out.c_str(), stdout);
  std::fflush(stdout);
  std::fputs(report.err.c_str(), stderr);
  std::_Exit(report.status);
}

[[noreturn]] void on_terminate() {
  try {
    if (const std::exception_ptr thrown = std::current_exception()) std::rethrow_exception(thrown);
  } catch (const std::bad_alloc&) {
    report_and_exit();
  } catch (...) {
    report.other_cause();
  }
  report.other_cause();
  std::abort();
}

}  // namespace

void set_out_of_memory_handler(std::string out, std::string err, int status) {
  report.out = std::move(out);
  report.err = std::move(err);
  report.status = status;
  report.other_cause = std::set_terminate(on_terminate);
  codegen::on_out_of_memory(report_and_exit);
}

}  // namespace kiln::cli
