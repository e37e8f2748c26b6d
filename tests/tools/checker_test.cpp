// The reference as a process: the manual's page on faults, its memory, and a long run on a terminal.

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include <fmt/core.h>
#include <kiln/files.h>

#include "tests/tools/shell.h"

using namespace kiln;
using namespace kiln::test;

namespace {

/// A shell command on a pseudo-terminal of its own.
class Terminal {
 public:
  Terminal(const Folder& folder, const std::string& command)
      : master_(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)) {
    REQUIRE((master_ >= 0 && grantpt(master_) == 0 && unlockpt(master_) == 0));
    const std::string device = ptsname(master_);
    const std::string script =
        fmt::format("PATH='{}':$PATH; cd '{}'; exec {}", KILN_BIN_DIR, folder.path(), command);
    child_ = fork();
    REQUIRE_GE(child_, 0);
    if (child_ != 0) return;
    setsid();
    std::signal(SIGINT, SIG_DFL);
    const int terminal = open(device.c_str(), O_RDWR);
    for (int stream = 0; stream < 3; ++stream) dup2(terminal, stream);
    execl("/bin/sh", "sh", "-c", script.c_str(), nullptr);
    _exit(127);
  }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() {
    if (child_ > 0 && kill(child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
    close(master_);
  }

  const std::string& text() const { return text_; }

  void await(const std::string& part) {
    while (!has(text_, part)) REQUIRE_MESSAGE(read_more(), text_);
  }
  void press_ctrl_c() const { REQUIRE_EQ(::write(master_, "\x03", 1), 1); }

  struct End {
    int status = 0;
    rusage usage = {};
  };
  End finish() {
    while (read_more()) {
    }
    End end;
    wait4(std::exchange(child_, 0), &end.status, 0, &end.usage);
    return end;
  }

 private:
  /// False once the command has closed the terminal.
  bool read_more() {
    constexpr int patience_ms = 120'000;
    constexpr std::size_t max_bytes = 100'000;  // Two minutes of progress.
    pollfd readable = {master_, POLLIN, 0};
    REQUIRE((poll(&readable, 1, patience_ms) == 1 && text_.size() < max_bytes));
    std::array<char, 4096> bytes = {};
    const ssize_t count = read(master_, bytes.data(), bytes.size());
    if (count > 0) text_.append(bytes.data(), static_cast<std::size_t>(count));
    return count > 0;
  }

  int master_;
  pid_t child_ = 0;
  std::string text_;
};

/// What is left to see of some output, in which a carriage return goes back over the line.
std::string on_screen(const std::string& text) {
  std::string screen;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::string row;
    std::istringstream passes(line);
    for (std::string pass; std::getline(passes, pass, '\r');) row.replace(0, pass.size(), pass);
    screen += row.substr(0, row.find_last_not_of(' ') + 1) + "\n";
  }
  return screen;
}

constexpr const char* endless = R"(program endless {
  buffer out: write u32[] = 0
  kernel hello workgroup(1) groups(1) { print "started" }
  kernel spin workgroup(8) groups(4) { while group_id.x >= 1 { } }
})";
const std::string run_endless = "ir-eval endless.kir --max-steps 1000000000000000 -o out.safetensors";

double peak_mebibytes(const Folder& folder, const std::string& command) {
  Terminal terminal(folder, command);
  const Terminal::End end = terminal.finish();
  REQUIRE_MESSAGE(end.status == 0, terminal.text());
  return static_cast<double>(end.usage.ru_maxrss) / 1024;
}

}  // namespace

TEST_CASE_FIXTURE(Shell, "the manual's page on faults shows what the tools print") {
  std::filesystem::copy(source_path("docs/examples/faults"), path());
  check_transcripts(contents_of(source_path("docs/faults.md")));
}

TEST_CASE_FIXTURE(Folder, "a long run shows its progress on a terminal, and Ctrl-C stops it cleanly") {
  write("endless.kir", endless);
  write("out.safetensors", "as it was");
  Terminal terminal(*this, run_endless);
  terminal.await("25% of 4 workgroups, kernel 2 of 2 (spin)");
  terminal.press_ctrl_c();
  const int status = terminal.finish().status;
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGINT));
  CHECK_MESSAGE(
      matches(on_screen(terminal.text()), "[hello (0, 0, 0)] started\nerror[interrupted]: ...\nFix: ...\n"),
      terminal.text());
  CHECK_FALSE(has(on_screen(terminal.text()), "(spin)"));
  CHECK_EQ(listing(), "endless.kir out.safetensors");
  CHECK_EQ(contents_of(path("out.safetensors")), "as it was");
}

TEST_CASE_FIXTURE(Folder, "progress stays out of a file, and an interrupt is an error in JSON") {
  write("endless.kir", endless);
  write("log", "");
  Terminal terminal(*this, run_endless + " --threads 1 --json 2>log");
  for (int tries = 0; tries < 1200 && !has(contents_of(path("log")), "started"); ++tries) usleep(100'000);
  usleep(1'300'000);  // A terminal would have had its first line by now.
  terminal.press_ctrl_c();
  terminal.finish();
  CHECK(has(terminal.text(), R"({"error": {"code": "interrupted")"));
  CHECK_MESSAGE(matches(contents_of(path("log")), "[hello (0, 0, 0)] started\nerror[interrupted]: ..."),
                contents_of(path("log")));
}

TEST_CASE_FIXTURE(Folder, "memory follows the buffers that are written, however many threads there are") {
  write("p.kir", R"(program p {
    const rows = 1; const room = 1
    param n: u32; param results: u32
    buffer x: read f32[n]
    buffer y: write f32[results]
    kernel main workgroup(256) groups(ceil_div(max(n, results), 256)) {
      shared tile: u8[rows, 256]
      var own: f32[room] = 0
      if global_id.x < results { y[global_id.x] = 0 }
      if global_id.x < n { own[0] = x[global_id.x] }
    }
  })");
  constexpr double mebibytes = 32;
  constexpr std::int64_t elements = 8 << 20;
  write_npy(path("large.npy"), Tensor(f32, {elements}));
  const auto peak = [&](const std::string& arguments) {
    return peak_mebibytes(*this, "ir-eval p.kir --threads 16 " + arguments);
  };
  const double idle = peak("x=1 results=1");
  CHECK_LT(peak("x=large.npy results=1") - idle, 1.25 * mebibytes);
  CHECK_LT(peak(fmt::format("x=1 results={}", elements)) - idle, 3.5 * mebibytes);
  // The largest arrays that the language allows: 25 MiB for each thread.
  CHECK_LT(peak("x=1 results=4096 rows=4096 room=16384") - idle, 64);
}
