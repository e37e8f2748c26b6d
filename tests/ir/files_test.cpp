#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <numeric>
#include <random>

#include <doctest/doctest.h>
#include <kiln/files.h>

#include "tests/support/checks.h"
#include "tests/support/folder.h"

using namespace kiln;
using namespace kiln::test;

namespace {

std::string data(const std::string& name) { return source_path("tests/ir/data/") + name; }

Tensor cube() {
  std::vector<float> values(24);
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor::of(values, {2, 3, 4});
}

std::string differs(const Tensor& a, const Tensor& b) { return difference({{"t", a}}, {{"t", b}}); }

std::string length_of(const std::string& header, std::size_t width) {
  std::string bytes;
  for (std::size_t i = 0; i < width; ++i) bytes += static_cast<char>(header.size() >> (8 * i));
  return bytes;
}

std::string npy(const std::string& header, const std::string& body) {
  return std::string("\x93NUMPY\x01\x00", 8) + length_of(header, 2) + header + body;
}

std::string safetensors(const std::string& header, const std::string& body) {
  return length_of(header, 8) + header + body;
}

void check_refused(const std::function<void()>& read, const std::string& words) {
  const Diagnostic error = error_of(read);
  CHECK_EQ(error.code, ErrorCode::invalid_file);
  CHECK_MESSAGE(error.message.find(words) != std::string::npos, error.message);
}

/// While it lives, a write past `bytes` fails as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &old_);
    const rlimit limit{bytes, old_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &old_); }

 private:
  rlimit old_ = {};
};

}  // namespace

TEST_CASE("every form that NumPy saves reads alike") {
  for (const std::string name : {"version1", "version2", "version3", "fortran", "big_endian"}) {
    CAPTURE(name);
    const Tensor tensor = read_npy(data(name + ".npy"));
    CHECK(tensor.is_contiguous());
    CHECK_EQ(differs(tensor, cube()), "");
  }
  CHECK_EQ(differs(read_npy(data("scalar.npy")), Tensor::of<std::int64_t>({-5}, {})), "");
  CHECK_EQ(differs(read_npy(data("empty.npy")), Tensor(u16, {0, 3})), "");
  CHECK_EQ(differs(read_npy(data("bool.npy")), Tensor::of({true, false, true})), "");
  CHECK_EQ(differs(read_npy(data("half.npy")).cast(f32), Tensor::of({1.5F, -2.0F})), "");
}

TEST_CASE("what is written is what NumPy writes") {
  const Folder folder;
  for (const std::string name : {"version1.npy", "scalar.npy", "empty.npy", "bool.npy", "half.npy"}) {
    write_npy(folder.path(name), read_npy(data(name)));
    CHECK_EQ(contents_of(folder.path(name)), contents_of(data(name)));
  }
}

TEST_CASE("arrays that kiln cannot hold are refused by name") {
  for (const std::string kind : {"object", "structured", "complex"}) {
    check_refused([&] { read_npy(data(kind + ".npy")); }, kind + " array");
  }
  check_refused([] { read_npy(data("archive.npz")); }, ".npz");
  check_refused([] { read_safetensors(data("archive.npz")); }, ".npz");
  check_refused([] { read_safetensors(data("half.npy")); }, ".npy");
  CHECK_EQ(error_of([] { read_npy(data("absent.npy")); }).code, ErrorCode::io);
  CHECK_EQ(error_of([] { read_npy(data("")); }).code, ErrorCode::io);
}

TEST_CASE("a .npy header may be spelled freely, but may not lie") {
  const Folder folder;
  const auto read = [&](const std::string& shape, const std::string& body) {
    const std::string header = R"({"shape":)" + shape + R"(,"fortran_order":False,"descr":"u1"})";
    return read_npy(folder.write("x.npy", npy(header, body)));
  };
  CHECK_EQ(differs(read("(1L, 2L)", "ab"), Tensor::of<std::uint8_t>({'a', 'b'}, {1, 2})), "");
  check_refused([&] { read("(3,)", "ab"); }, "truncated");
  check_refused([&] { read("(1,)", "ab"); }, "longer");
  check_refused([&] { read("(1000000000000,)", "ab"); }, "truncated");
  check_refused([&] { read("(4294967296, 4294967296)", ""); }, "overflows");
  check_refused([&] { read("(-2,)", "ab"); }, "dimension");
}

TEST_CASE("a mapped tensor lies in its file, unless it is misaligned there") {
  const Folder folder;
  std::string header = R"({"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
                       R"("b":{"dtype":"U16","shape":[1],"data_offsets":[1,3]},)"
                       R"("c":{"dtype":"U8","shape":[0],"data_offsets":[3,3]}})";
  header.resize(200, ' ');
  const std::string contents = safetensors(header, "\x07\x01\x02");
  const std::string path = folder.write("mapped.safetensors", contents);
  const auto is_mapped = [&] { return has(contents_of("/proc/self/maps"), "mapped.safetensors"); };
  const Tensor copied = SafetensorsFile(path).map("b");
  CHECK_EQ(copied.get(0).to_int(), 0x201);
  CHECK_EQ(SafetensorsFile(path).map("c").size(), 0);
  CHECK_FALSE(is_mapped());
  const Tensor mapped = SafetensorsFile(path).map("a");
  CHECK(is_mapped());
  CHECK_EQ(mapped.get(0).to_int(), 7);
  mapped.set(0, 9);
  CHECK_EQ(contents_of(path), contents);
}

TEST_CASE("a safetensors file is read a tensor at a time") {
  const SafetensorsFile file(data("model.safetensors"));
  CHECK_EQ(file.names().size(), 5);
  CHECK_EQ(differs(file.read("layer.0/weight:0"), cube()), "");
  CHECK_EQ(file.read("brain").dtype(), bf16);
  CHECK_EQ(differs(file.read("brain").cast(f32), Tensor::of({1.5F, -2.0F})), "");
  CHECK_EQ(differs(file.read("none"), Tensor(f32, {0, 2})), "");
  CHECK_EQ(differs(file.read("step"), Tensor::of<std::int64_t>({7}, {})), "");
  check_refused([&] { file.read("tiny"); }, "F8_E4M3");
  CHECK_EQ(error_of([&] { file.read("brian"); }).fix, "did you mean `brain`?");
}

TEST_CASE("one tensor comes from a file far larger than memory, unaligned, whatever the metadata") {
  const Folder folder;
  for (const std::string metadata :
       {"null", "{}", R"({"a":"[[\"{"})", R"({"dtype":7,"shape":[{"b":[-1]}]})"}) {
    const std::string contents = safetensors(
        R"({"__metadata__":)" + metadata + R"(,"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},
          "b":{"dtype":"U32","note":{"shape":[2]},"shape":[],"data_offsets":[1,5]},
          "huge":{"dtype":"U8","shape":[200000000000],"data_offsets":[5,200000000005]}})",
        "x\x01\x02\x03\x04");
    const std::string path = folder.write("sparse.safetensors", contents);
    std::filesystem::resize_file(path, contents.size() + 200'000'000'000);
    CHECK_EQ(SafetensorsFile(path).read("b").get(0).bits(), 0x04030201);
  }
}

TEST_CASE("a safetensors header may not lie") {
  const Folder folder;
  const auto refused = [&](const std::string& header, const std::string& body, const std::string& words) {
    check_refused([&] { read_safetensors(folder.write("x", safetensors(header, body))); }, words);
  };
  const auto entry = [](const std::string& name, const std::string& shape, const std::string& offsets) {
    return '"' + name + R"(":{"dtype":"U8","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  refused("{" + entry("a", "[2]", "[0,2]") + "," + entry("b", "[2]", "[1,3]") + "}", "xyz", "overlap");
  refused("{" + entry("a", "[2]", "[1,3]") + "}", "xyz", "no tensor owns");
  refused("{" + entry("a", "[2]", "[0,2]") + "}", "xyz", "longer");
  refused("{" + entry("a", "[4]", "[0,4]") + "}", "xyz", "truncated");
  refused("{" + entry("a", "[2]", "[0,3]") + "}", "xyz", "takes 2 bytes");
  refused("{" + entry("a", "[4294967296,4294967296]", "[0,0]") + "}", "", "overflows");
  refused("{" + entry("a", "[-3]", "[0,3]") + "}", "xyz", "lacks a valid");
  refused("{" + entry("a", "[3]", "[3,0]") + "}", "xyz", "lacks a valid");
  refused("{" + entry("a", "[[3]]", "[0,3]") + "}", "xyz", "lacks a valid");
  refused("{" + entry("a", "[3.0]", "[0,3]") + "}", "xyz", "lacks a valid");
  refused("{" + entry("a", "{}", "[0,3]") + "}", "xyz", "lacks a valid");
  refused("{" + entry("a", "[9223372036854775808,0]", "[0,0]") + "}", "", "lacks a valid");
  refused("{" + entry("a", "[1]", "[0,1]") + "," + entry("a", "[2]", "[1,3]") + "}", "xyz", "twice");
  refused("{" + entry("a", "[3]", "[0,3]") + R"(,"b":{"dtype":"U8"}})", "xyz", "`b` lacks a valid");
  refused("{" + entry("a", "[3]", "[0,3]") + "}}", "xyz", "not a JSON object");
  refused(R"({"a":7})", "", "lacks a valid");
  refused(std::string(100'000, '['), "", "not a JSON object");
}

TEST_CASE("every truncation is refused, and no damage crashes") {
  const Folder folder;
  std::mt19937 random(1);
  const auto attack = [&](const std::string& name, const std::function<void(const std::string&)>& read) {
    const std::string whole = contents_of(data(name));
    for (std::size_t size = 0; size < whole.size(); ++size) {
      CHECK_EQ(error_of([&] { read(folder.write(name, whole.substr(0, size))); }).code,
               ErrorCode::invalid_file);
      std::string damaged = whole;
      damaged[size] = static_cast<char>(random());
      try {
        read(folder.write(name, damaged));
      } catch (const Error& error) {
        CHECK_EQ(error.code(), ErrorCode::invalid_file);
      }
    }
  };
  attack("fortran.npy", read_npy);
  attack("model.safetensors", [](const std::string& path) { SafetensorsFile(path).names(); });
}

TEST_CASE("tensors of every type come back from a safetensors file") {
  const Folder folder;
  TensorMap tensors = {{"quote\" \n é", cube().transpose(0, 2)}, {"", Tensor(f32, {0})}};
  for (const DType type : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64}) {
    tensors.set(std::string(name_of(type)), random_tensor(type, {3, 1}, 5));
  }
  write_safetensors(folder.path("all"), tensors);
  CHECK_EQ(difference(read_safetensors(folder.path("all")), tensors), "");

  write_safetensors(folder.path("one"), {{"a", Tensor::of<std::uint8_t>({'x'})}});
  CHECK_EQ(contents_of(folder.path("one")),
           safetensors(R"({"a":{"data_offsets":[0,1],"dtype":"U8","shape":[1]}}   )", "x"));
}

TEST_CASE("a write that fails leaves everything as it was") {
  const Folder folder;
  const std::string old = folder.write("a.npy", "old");
  const TensorMap tensors = {{"a", cube()}, {"b", Tensor(f32, {10'000})}};
  const auto on_full_disk = [](const std::function<void()>& write) {
    return error_of([&] {
             const FileSizeLimit limit(1000);
             write();
           })
        .code;
  };
  CHECK_EQ(on_full_disk([&] { write_safetensors(old, tensors); }), ErrorCode::io);
  CHECK_EQ(on_full_disk([&] { write_npy_folder(folder.path(), tensors); }), ErrorCode::io);
  CHECK_EQ(on_full_disk([&] { write_npy_folder(folder.path("new/deep/"), tensors); }), ErrorCode::io);
  CHECK_EQ(error_of([&] { write_npy(folder.path("absent/x.npy"), cube()); }).code, ErrorCode::io);
  CHECK_EQ(error_of([&] { write_npy_folder(old, tensors); }).code, ErrorCode::io);
  CHECK_EQ(error_of([&] { write_npy(old, Tensor(bf16, {1})); }).code, ErrorCode::invalid_argument);
  CHECK_EQ(error_of([&] { write_npy_folder(folder.path("new"), {{"../a", cube()}}); }).code,
           ErrorCode::invalid_argument);
  CHECK_EQ(folder.listing(), "a.npy");
  CHECK_EQ(contents_of(old), "old");
}

TEST_CASE("a write goes through a link, and keeps the file's permissions") {
  namespace fs = std::filesystem;
  const Folder folder;
  const std::string real = folder.write("real.npy", "old");
  const fs::perms private_file = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(real, private_file);
  fs::create_symlink("real.npy", folder.path("link.npy"));
  write_npy(folder.path("link.npy"), cube());
  CHECK_EQ(differs(read_npy(real), cube()), "");
  CHECK(fs::status(real).permissions() == private_file);
  CHECK_EQ(folder.listing(), "link.npy real.npy");
}
