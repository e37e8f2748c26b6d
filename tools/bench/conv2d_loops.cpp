// conv2d_backward as anyone would first write it. Built at -O2 with no other tuning.

#include <algorithm>
#include <cstdint>

extern "C" {

/// The kernel is square, the stride is 1, and the padding keeps the image's size.
struct ConvSizes {
  std::int64_t batch, in_channels, out_channels, height, width, kernel;
};

void kiln_conv2d_backward_loops(const ConvSizes* sizes, const float* input, const float* weight,
                                const float* grad_out, float* grad_input, float* grad_weight,
                                float* grad_bias) {
  const auto [batch, in_channels, out_channels, height, width, kernel] = *sizes;
  std::fill_n(grad_input, batch * in_channels * height * width, 0.0F);
  std::fill_n(grad_weight, out_channels * in_channels * kernel * kernel, 0.0F);
  std::fill_n(grad_bias, out_channels, 0.0F);
  for (std::int64_t n = 0; n < batch; ++n) {
    for (std::int64_t o = 0; o < out_channels; ++o) {
      for (std::int64_t y = 0; y < height; ++y) {
        for (std::int64_t x = 0; x < width; ++x) {
          const float grad = grad_out[((n * out_channels + o) * height + y) * width + x];
          grad_bias[o] += grad;
          for (std::int64_t c = 0; c < in_channels; ++c) {
            for (std::int64_t ky = 0; ky < kernel; ++ky) {
              for (std::int64_t kx = 0; kx < kernel; ++kx) {
                const std::int64_t row = y + ky - kernel / 2;
                const std::int64_t column = x + kx - kernel / 2;
                if (row < 0 || row >= height || column < 0 || column >= width) continue;
                const std::int64_t pixel = ((n * in_channels + c) * height + row) * width + column;
                const std::int64_t tap = ((o * in_channels + c) * kernel + ky) * kernel + kx;
                grad_input[pixel] += grad * weight[tap];
                grad_weight[tap] += grad * input[pixel];
              }
            }
          }
        }
      }
    }
  }
}
}
