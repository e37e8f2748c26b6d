// The forward pass on the CPU where each group has one channel. The lanes are channels, so none is idle
// however short the lines are, and strides and padding cost nothing.

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>
#include <vector>

#include "ops/core/shapes.h"
#include "ops/library/conv/patches.h"

namespace kiln::ops::conv {

namespace {

constexpr std::int64_t max_run = 8;
constexpr std::int64_t max_unrolled_taps = 16;

class Depthwise {
 public:
  Depthwise(const OpCall& call, const Geometry& geometry, const Forward& tensors)
      : call_(call),
        y_(geometry.y),
        x_(geometry.x),
        channels_(geometry.groups),
        tensors_(tensors),
        lanes_(call.target().vector_lanes()),
        patches_(geometry.batch, *fixed(y_.output), *fixed(x_.output), patch_size(), lanes_),
        // Beside the sums, the registers hold a line of weights and a pixel.
        run_(evened(patches_.columns(),
                    std::clamp<std::int64_t>(call.target().vector_registers() - 1 - x_.kernel, 4, max_run))) {
  }

  void emit() const {
    const Sink out = patches_.joined(tensors_.out);
    call_.builder().kernel("depthwise", {{lanes_}, {patches_.count(), ceil_div(channels_, lanes_)}},
                           [&](Kernel& k) { emit_patch(k, out); });
  }

 private:
  /// A larger patch has less of a halo, but stays less in the first-level cache.
  Patches::Size patch_size() const {
    constexpr std::int64_t elements = 12 << 10, longest_line = 128;
    const std::int64_t width = *fixed(x_.output);
    const std::int64_t columns = std::min(evened(width, longest_line / x_.stride, lanes_), width);
    return {.rows = evened(*fixed(y_.output), elements / (lanes_ * x_.reach(columns) * y_.stride)),
            .columns = columns};
  }

  void emit_patch(Kernel& k, const Sink& out) const {
    const Patches::Place place = patches_.place(k, k.group_id.x);
    const Channels channels(k, cast(u32, 0), channels_, k.group_id.y, lanes_);
    const Expr own =
        k.let("channel", channels_ % lanes_ == 0 ? channels.first + k.local_id.x
                                                 : min(channels.first + k.local_id.x, channels_ - 1));
    const Array weights = k.shared("weights", f32, {y_.kernel, x_.kernel, lanes_});
    k.for_("i", 0, y_.kernel, [&](const Expr& i) {
      for (std::int64_t j = 0; j < x_.kernel; ++j)
        weights(i, j, k.local_id.x) = widened(tensors_.weight.load({own, cast(u32, 0), i, cast(u32, j)}));
    });
    const Expr bias = k.let("bias", tensors_.bias ? widened(tensors_.bias->load({own})) : cast(f32, 0));

    const Array pixels =
        k.shared("pixels", f32, {1, y_.reach(patches_.rows()), x_.reach(patches_.columns()), lanes_});
    patches_.load(k, pixels, place, channels, tensors_.input, {y_.padding, y_.stride},
                  {x_.padding, x_.stride});
    const Array results = patches_.allocate_results(k, channels);
    k.for_("y", 0, patches_.lines(k, place), [&](const Expr& y) {
      k.for_("run", 0, ceil_div(patches_.columns(), run_), [&](const Expr& number) {
        // The last run is moved back to fit.
        const Expr x = k.let("x", min(number * run_, patches_.columns() - run_));
        std::vector<Var> sums;
        while (std::ssize(sums) < run_) sums.push_back(k.var("sum", bias));
        const auto line = [&](const Expr& i) { add_line(k, sums, weights, i, pixels, y, x); };
        const bool is_small = y_.kernel * x_.kernel <= max_unrolled_taps;
        is_small ? k.unroll_for("i", 0, y_.kernel, line) : k.for_("i", 0, y_.kernel, line);
        for (std::size_t n = 0; n < sums.size(); ++n)
          results(0, patches_.pixel(y, x + n), k.local_id.x) = sums[n];
      });
    });
    k.barrier();
    patches_.store(k, results, place, channels, out);
  }

  /// Adds line `i` of the taps to the results from (y, x) on. Each pixel is loaded once.
  void add_line(Kernel& k, const std::vector<Var>& sums, const Array& weights, const Expr& i,
                const Array& pixels, const Expr& y, const Expr& x) const {
    std::map<std::int64_t, std::vector<std::pair<const Var*, Expr>>> uses;
    for (std::int64_t j = 0; j < x_.kernel; ++j) {
      const Expr weight = k.let("weight", weights(i, j, k.local_id.x));
      for (std::int64_t n = 0; const Var& sum : sums)
        uses[n++ * x_.stride + j * x_.dilation].emplace_back(&sum, weight);
    }
    for (const auto& [offset, products] : uses) {
      const Expr pixel =
          k.let("pixel", pixels(0, y * y_.stride + i * y_.dilation, x * x_.stride + offset, k.local_id.x));
      for (const auto& [sum, weight] : products) *sum = fma(weight, pixel, *sum);
    }
  }

  const OpCall& call_;
  const Axis &y_, &x_;
  std::int64_t channels_;
  const Forward& tensors_;
  std::int64_t lanes_;
  Patches patches_;
  std::int64_t run_;  // Neighbouring results, in registers.
};

}  // namespace

bool suits_depthwise(const OpCall& call, const Geometry& geometry) {
  constexpr std::int64_t max_stride = 8;  // A patch holds the pixels between the windows too.
  return geometry.x.stride <= max_stride && geometry.inputs == 1 && geometry.outputs == 1 &&
         2 * geometry.groups > call.target().vector_lanes() && fits_patches(call, geometry);
}

void depthwise_forward(const OpCall& call, const Geometry& geometry, const Forward& tensors) {
  Depthwise(call, geometry, tensors).emit();
}

}  // namespace kiln::ops::conv
