#include "tools/bundle/workers.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>

#include <fmt/core.h>
#include <kiln/error.h>

namespace kiln::bundle {

namespace {

using Clock = std::chrono::steady_clock;

/// What a worker tells its parent: first whether the device opened, then each case's outcome.
struct Message {
  Status status;
  double milliseconds;
  double bytes;
  std::array<char, 1000> detail;
};

void send(int pipe, const Outcome& outcome) {
  Message message = {outcome.status, outcome.milliseconds, outcome.bytes, {}};
  outcome.detail.copy(message.detail.data(), message.detail.size() - 1);
  // A write that is this short is never split.
  if (write(pipe, &message, sizeof message) != sizeof message) _exit(1);
}

std::optional<Outcome> receive(int pipe) {
  Message message;
  if (read(pipe, &message, sizeof message) != sizeof message) return std::nullopt;
  return Outcome{message.status, message.detail.data(), message.milliseconds, message.bytes};
}

/// Opening the device, or one case, may take this long.
unsigned patience(const Assignment& assignment) { return std::max(assignment.seconds / 10, 25U); }

[[noreturn]] void work(const Assignment& assignment, std::size_t next, Clock::time_point end, int pipe) {
  try {
    alarm(patience(assignment));
    PackedDevice device(assignment.backend, assignment.device);
    send(pipe, {Status::passed, fmt::format("{}, {} code", device.device().description(), device.variant())});
    for (; next < assignment.cases.size() && Clock::now() < end; ++next) {
      alarm(patience(assignment));
      const Outcome outcome = try_case(device, assignment.cases[next]);
      send(pipe, outcome);
      if (outcome.status == Status::failed) break;
    }
    _exit(0);
  } catch (const Error& error) {
    send(pipe, {Status::not_run, error.diagnostic().message});
  } catch (const std::exception& error) {
    send(pipe, {Status::failed, error.what()});
  }
  _exit(0);
}

std::string cause_of_death(int status, const Assignment& assignment) {
  if (!WIFSIGNALED(status)) return fmt::format("the process ended with status {}", WEXITSTATUS(status));
  if (WTERMSIG(status) == SIGALRM) return fmt::format("it took more than {} s", patience(assignment));
  return fmt::format("the process was ended by a signal: {}", strsignal(WTERMSIG(status)));
}

/// Adds outcomes to the report until the worker ends. Returns whether it opened the device.
bool run_worker(const Assignment& assignment, Clock::time_point end, Report& report) {
  std::array<int, 2> ends = {};
  std::fflush(nullptr);
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) {
    throw Error(ErrorCode::io, fmt::format("cannot start a process: {}", std::strerror(errno)),
                "close some programs, and try again.");
  }
  if (child == 0) work(assignment, report.outcomes.size(), end, ends[1]);
  close(ends[1]);
  const std::optional<Outcome> opening = receive(ends[0]);
  while (const std::optional<Outcome> outcome = receive(ends[0])) report.outcomes.push_back(*outcome);
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);

  const bool opened = opening && opening->status == Status::passed;
  if (!report.is_present) report.description = opening ? opening->detail : cause_of_death(status, assignment);
  report.is_present |= opened;
  if (opened && status != 0) report.outcomes.push_back({Status::failed, cause_of_death(status, assignment)});
  return opened;
}

}  // namespace

Report run_cases(const Assignment& assignment) {
  const Clock::time_point end = Clock::now() + std::chrono::seconds(assignment.seconds);
  Report report;
  while (run_worker(assignment, end, report)) {
    if (report.outcomes.size() >= assignment.cases.size() || Clock::now() >= end) break;
  }
  report.outcomes.resize(assignment.cases.size());
  return report;
}

}  // namespace kiln::bundle
