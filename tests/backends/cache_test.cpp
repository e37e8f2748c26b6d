// The cache of compiled code.

#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <fstream>

#include <doctest/doctest.h>
#include <fmt/core.h>

#include "backends/cache/build_id.h"
#include "backends/cache/cache.h"
#include "tests/support/checks.h"
#include "tests/support/devices.h"
#include "tests/support/folder.h"

namespace {

namespace fs = std::filesystem;

/// What befalls a write to an entry, halfway through: an errno value, or this.
constexpr int killed = -1;
std::atomic<int> mishap = 0;
std::atomic<int> entries_written = 0;

}  // namespace

// It takes the place of the system's, for kiln too.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t write(int file, const void* bytes, size_t count) {
  std::error_code unknown;
  const bool is_entry =
      fs::read_symlink(fmt::format("/proc/self/fd/{}", file), unknown).extension() == ".kiln";
  entries_written += is_entry ? 1 : 0;
  if (!is_entry || mishap == 0) return syscall(SYS_write, file, bytes, count);
  syscall(SYS_write, file, bytes, count / 2);
  if (mishap == killed) std::raise(SIGKILL);
  errno = mishap;
  return -1;
}

namespace kiln::test {
namespace {

struct Cached : Folder {
  /// Checks the result, and returns how many entries were compiled.
  int run(const Device& on, int factor = 3) const {
    const Program program = parse(fmt::format(R"(program p {{
      buffer x: read i32[2]; buffer y: write i32[2]
      kernel first workgroup(1) groups(1) {{ y[0] = x[0] * {} }}
      kernel second workgroup(1) groups(1) {{ y[1] = x[1] + 1 }}
    }})",
                                              factor));
    const int before = entries_written;
    const TensorMap results = on.compile(program, options).run({{"x", Tensor::of<int>({5, 7})}});
    REQUIRE_EQ(results["y"].to_vector<int>(), std::vector{5 * factor, 8});
    return entries_written - before;
  }
  int run(int factor = 3) const { return run(Device::open("cpu", {.threads = 1}), factor); }

  std::vector<fs::path> entries() const {
    std::vector<fs::path> all;
    for (const auto& file : fs::directory_iterator(options.cache.folder)) {
      if (file.path().extension() == ".kiln") all.push_back(file);
    }
    return all;
  }

  CompileOptions options = {.cache = {path("new/cache")}};
};

pid_t start(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(work() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

int finish(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST_CASE_FIXTURE(Cached, "nothing is compiled twice, and a damaged entry is compiled again") {
  for (const Device& device : devices()) {
    CAPTURE(device.name());
    fs::remove_all(options.cache.folder);
    // A Vulkan program has its module, and a pipeline for each kernel.
    const int all = device.name() == "cuda" ? 1 : device.name() == "cpu" ? 2 : 3;
    CHECK_EQ(run(device), all);
    CHECK_EQ(run(device), 0);
    const std::vector<fs::path> first = entries();
    CHECK_GT(run(device, 4), 0);
    std::string another;
    for (const fs::path& entry : entries()) {
      if (std::ranges::count(first, entry) == 0) another = contents_of(entry);
    }
    const std::vector<std::function<void(std::string&)>> damages = {
        [](std::string& bytes) { bytes[bytes.size() / 4] ^= 1; },
        [](std::string& bytes) { bytes.pop_back(); }, [](std::string& bytes) { bytes.clear(); },
        [&](std::string& bytes) { bytes = another; }};
    for (const auto& damage : damages) {
      for (const fs::path& entry : first) {
        std::string bytes = contents_of(entry);
        damage(bytes);
        std::ofstream(entry, std::ios::binary) << bytes;
      }
      CHECK_EQ(run(device), all);
      CHECK_EQ(run(device), 0);
    }
  }
}

TEST_CASE_FIXTURE(
    Cached, "the key covers the kernel, the processor, the options and the build, but not the threads") {
  CHECK_EQ(run(), 2);
  CHECK_EQ(run(Device::open("cpu")), 0);
  CHECK_EQ(run(4), 1);
#if defined(__x86_64__)
  CHECK_EQ(run(Device::open("cpu", {.cpu = "x86-64"})), 2);
#endif
  for (bool* option : {&options.exact, &options.unchecked}) {
    *option = true;
    CHECK_EQ(run(), 2);
  }

  Dl_info library = {};
  REQUIRE_NE(dladdr(cache::build_id().data(), &library), 0);
  CHECK(has(library.dli_fname, "libkiln"));
  std::string command = fmt::format("readelf -n '{}' | grep -qx ' *Build ID: ", library.dli_fname);
  for (const char byte : cache::build_id())
    command += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  CHECK_EQ(std::system((command + "'").c_str()), 0);  // NOLINT(bugprone-command-processor)
}

TEST_CASE_FIXTURE(Cached, "the library keeps nothing unless it is asked") {
  options = {};
  CHECK_EQ(run(), 0);
}

TEST_CASE_FIXTURE(Cached, "it is private, and what others could have written is not used") {
  run();
  CHECK_EQ(fs::status(path("new")).permissions(), fs::perms::owner_all);
  CHECK_EQ(fs::status(entries()[0]).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::permissions(entries()[0], fs::perms::others_write, fs::perm_options::add);
  CHECK_EQ(run(), 1);
  const fs::path entry = entries()[0];
  fs::rename(entry, path("elsewhere"));
  fs::create_symlink(path("elsewhere"), entry);
  CHECK_EQ(run(), 1);
  fs::remove(entry);
  REQUIRE_EQ(mkfifo(entry.c_str(), 0600), 0);
  CHECK_EQ(run(), 1);
  CHECK(static_cast<bool>(cache::Cache(options)));
  fs::permissions(options.cache.folder, fs::perms::group_write, fs::perm_options::add);
  CHECK_FALSE(static_cast<bool>(cache::Cache(options)));
  CHECK_EQ(run(4), 0);
}

TEST_CASE_FIXTURE(Cached, "a disk that is full or read-only costs only the time") {
  run();
  for (const int number : {ENOSPC, EROFS}) {
    mishap = number;
    CHECK_EQ(run(), 0);
    CHECK_EQ(run(4), 1);
    mishap = 0;
    CHECK_EQ(entries().size(), 2);
  }
  CHECK_EQ(finish(start([&] {
             const rlimit limit = {1, 1};
             return setrlimit(RLIMIT_FSIZE, &limit) == 0 && run(4) == 0;
           })),
           0);
  options.cache.folder = write("file", "") + "/cache";
  CHECK_EQ(run(), 0);
}

TEST_CASE_FIXTURE(Cached, "a process that is killed as it writes leaves no entry") {
  CHECK_EQ(finish(start([&] {
             mishap = killed;
             return run() > 0;
           })),
           SIGKILL);
  CHECK_EQ(entries().size(), 1);  // Its draft.
  CHECK_EQ(run(), 2);
  CHECK_EQ(run(), 0);
}

TEST_CASE_FIXTURE(Cached, "it stays within its size, by dropping what was used longest ago") {
  options.cache.max_bytes = 100'000;
  const cache::Cache cache(options);
  write("new/cache/notes.kiln", "not ours");
  const std::string bytes(10'000, 'x');
  const auto key = [&](int i) { return cache.key({std::to_string(i)}); };
  for (int i = 0; i < 40; ++i) {
    cache.store(key(i), bytes);
    std::uintmax_t total = 0;
    for (const fs::path& entry : entries()) {
      total += fs::file_size(entry);
      fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::seconds(1));
    }
    CHECK_LE(total, options.cache.max_bytes);
    CHECK_EQ(cache.find(key(0)), bytes);
  }
  CHECK(cache.find(key(39)));
  CHECK_FALSE(cache.find(key(1)));
  cache.store(key(1), std::string(100'000, 'x'));
  CHECK_FALSE(cache.find(key(1)));
  CHECK_EQ(contents_of(path("new/cache/notes.kiln")), "not ours");
}

TEST_CASE_FIXTURE(Cached, "processes that store and trim at once get only whole entries") {
  options.cache.max_bytes = 200'000;
  std::vector<pid_t> children(4);
  for (pid_t& child : children) {
    child = start([&] {
      const cache::Cache cache(options);
      int compiled = 0;
      for (int i = 0; i < 600; ++i) {
        const std::string name(1, static_cast<char>('a' + i / 2 % 23));
        const auto bytes = [&] { return std::string(20'000, name[0]); };
        const auto compile = [&] {
          ++compiled;
          return bytes();
        };
        if (cache.get({name}, compile) != bytes()) return false;
      }
      return compiled < 600;
    });
  }
  for (const pid_t child : children) CHECK_EQ(finish(child), 0);
  CHECK_LE(entries().size(), 20);
}

}  // namespace
}  // namespace kiln::test
