#pragma once

// Programs of any size, in the shapes that tempt a compiler into quadratic time.

#include <functional>
#include <string>
#include <vector>

#include <kiln/kiln.h>

namespace kiln::bench {

/// It reads `x: u32[n]` and writes `y`.
struct LargeKernel {
  std::string name;
  int size;  ///< The largest that the benchmark tries.
  std::function<std::string(int size)> text;
};
std::vector<LargeKernel> large_kernels();

/// A Llama of SmolLM2's widths, for any number of tokens.
Program transformer(int layers, bool with_gradients, const Target& target);
/// Zeros for that program's inputs: those that depend on the number of tokens and, if wanted, the weights.
Arguments transformer_inputs(const Program& program, std::int64_t tokens, bool with_weights);
/// A tanh cell over slices of one input, and its weights' gradients.
Program recurrent_net(int steps);
/// The gradient of a loss that takes each of the equal slices of `x` by itself.
Program slices_gradient(int slices, int elements);

}  // namespace kiln::bench
