// A fast Fourier transform of each row, registered as an op with a gradient.

#include <algorithm>
#include <bit>
#include <complex>
#include <cstdio>
#include <numbers>
#include <vector>

#include <kiln/kiln.h>

using kiln::Expr;
using kiln::f32;
using kiln::Tensor;

constexpr double pi = std::numbers::pi;

// Transforms `from` into `to`, both [rows, n, 2], by Stockham's method: one workgroup takes each row, and
// each stage reads one half of a shared array and writes the other. `sign` is that of the exponent.
void transform(const kiln::OpCall& call, const std::string& from, const std::string& to, double sign) {
  call.expect_dtype(from, {f32});
  call.expect_rank(from, 3);
  const Expr rows = call.type(from).shape[0];
  const auto n = static_cast<std::uint32_t>(call.fixed_dim(from, 1));
  call.expect_shape(from, {rows, n, 2}, "rows of real and imaginary parts");
  call.require(std::has_single_bit(n) && n >= 2 && n <= 1024, "the length is not a power of two up to 1024",
               kiln::ErrorCode::shape_mismatch, "pad the rows with zeros.");

  const kiln::View x = call.input(from);
  const kiln::Sink y = call.output(to, x.type());
  kiln::Builder& b = call.builder();
  const std::uint32_t width = std::min(n / 2, 256U);

  b.kernel("stages", {.workgroup = {width}, .groups = {rows}}, [&](kiln::Kernel& k) {
    const kiln::Array re = k.shared("re", f32, {2, n});
    const kiln::Array im = k.shared("im", f32, {2, n});
    const kiln::Array turns = k.shared("turns", f32, {2, n / 2});
    k.for_("i", k.local_index, n / 2, width, [&](const Expr& i) {
      const Expr angle = cast(f32, i) * (sign * 2 * pi / n);
      turns(0, i) = cos(angle);
      turns(1, i) = sin(angle);
    });
    k.for_("i", k.local_index, n, width, [&](const Expr& i) {
      re(0, i) = x.load({k.group_id.x, i, 0});
      im(0, i) = x.load({k.group_id.x, i, 1});
    });
    k.barrier();

    int side = 0;
    for (std::uint32_t span = 1; span < n; span *= 2, side = 1 - side) {
      k.for_("i", k.local_index, n / 2, width, [&](const Expr& i) {
        const Expr turn = i % span * (n / 2 / span);
        const Expr c = turns(0, turn);
        const Expr s = turns(1, turn);
        const Expr turned_re = c * re(side, i + n / 2) - s * im(side, i + n / 2);
        const Expr turned_im = s * re(side, i + n / 2) + c * im(side, i + n / 2);
        const Expr j = 2 * i - i % span;
        re(1 - side, j) = re(side, i) + turned_re;
        im(1 - side, j) = im(side, i) + turned_im;
        re(1 - side, j + span) = re(side, i) - turned_re;
        im(1 - side, j + span) = im(side, i) - turned_im;
      });
      k.barrier();
    }

    k.for_("i", k.local_index, n, width, [&](const Expr& i) {
      y.store({k.group_id.x, i, 0}, re(side, i));
      y.store({k.group_id.x, i, 1}, im(side, i));
    });
  });
}

// The definition, as a plain loop: it gives the fixtures their expected outputs.
Tensor plain_transform(const Tensor& input, double sign) {
  const std::vector<float> x = input.to_vector<float>();
  const auto n = static_cast<std::size_t>(input.shape()[1]);
  std::vector<float> y;
  for (std::size_t out = 0; out < x.size() / 2; ++out) {
    std::complex<double> sum;
    for (std::size_t i = 0, in = out / n * n; i < n; ++i, ++in) {
      const double turns = static_cast<double>(i * out % n) / static_cast<double>(n);
      sum += std::complex<double>(x[2 * in], x[2 * in + 1]) * std::polar(1.0, sign * 2 * pi * turns);
    }
    y.insert(y.end(), {static_cast<float>(sum.real()), static_cast<float>(sum.imag())});
  }
  return Tensor::of(y, input.shape());
}

// The transform is linear, so its gradient is its conjugate transpose: the same sum with the other sign.
std::vector<kiln::OpDef> fft_ops() {
  const Tensor x(f32, {3, 1024, 2});
  for (std::size_t i = 0; i < x.size(); ++i) x.set(i, i * i % 31);
  const kiln::Tolerance tolerance = {.of_largest = 1e-6};
  return {
      {.id = "fft",
       .summary = "the discrete Fourier transform of each row",
       .inputs = {{"input"}},
       .outputs = {"out"},
       .tolerance = tolerance,
       .fixtures = {{.inputs = {{"input", x}}, .expected = {{"out", plain_transform(x, -1)}}}},
       .backward = "fft_backward",
       .emit = [](kiln::OpCall& call) { transform(call, "input", "out", -1); }},
      {.id = "fft_backward",
       .inputs = {{"input"}, {"grad_out"}},
       .outputs = {"grad_input"},
       .tolerance = tolerance,
       .fixtures = {{.inputs = {{"input", x}, {"grad_out", x}},
                     .expected = {{"grad_input", plain_transform(x, 1)}}}},
       .emit = [](kiln::OpCall& call) { transform(call, "grad_out", "grad_input", 1); }},
  };
}

int main() try {
  kiln::Registry registry = kiln::Registry::builtin();
  registry.add(fft_ops());

  for (const char* id : {"fft", "fft_backward"}) {
    kiln::check(registry.at(id));
    for (const char* backend : {"cpu", "vulkan"}) {
      const kiln::Device device = kiln::Device::open(backend);
      kiln::check(registry.at(id), device.target(), [&](const auto& program, const auto& arguments) {
        return device.compile(program).run(arguments);
      });
    }
    std::printf("%s agrees with the plain loop\n", id);
  }

  // The energy of a spectrum is n times that of its signal, so its gradient must be 2 n x.
  kiln::Graph graph("energy", registry);
  const kiln::Value x = graph.input("x", f32, {1, 4, 2});
  const kiln::Value spectrum = kiln::call("fft", {x});
  graph.output("gradient", kiln::gradients(sum(spectrum * spectrum), {x})[0]);
  const Tensor signal = Tensor::of<float>({1, 2, 3, 4, 5, 6, 7, 8}, {1, 4, 2});
  const Tensor expected = Tensor::of<float>({8, 16, 24, 32, 40, 48, 56, 64}, {1, 4, 2});
  const auto difference = kiln::compare(kiln::evaluate(graph.program(), {{"x", signal}}),
                                        {{"gradient", expected}}, {.rtol = 1e-5});
  std::puts(difference ? difference->message.c_str() : "a graph finds the gradient");
  return difference ? 1 : 0;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
