// Kernels for nvcc. No fragment's layout is written here: all come from NVIDIA's CuTe, and the reductions
// from CUB. Each takes one block of 128 threads.

#include <cub/block/block_reduce.cuh>
#include <cute/tensor.hpp>

using namespace cute;

namespace {

constexpr int threads = 128;
constexpr int side = 32;
constexpr int width = 64;

/// Two warps down and two across.
template <class Instruction>
using Warps = decltype(make_tiled_mma(Instruction{}, Layout<Shape<_2, _2>>{}, Tile<_32, _32, Underscore>{}));

/// Adds `a` times the transpose of `b`, which are in shared memory, to a thread's part of the sums.
template <class Instruction, class LoadA, class LoadB, class A, class B, class Sums>
__device__ void multiply(const A& a, const B& b, Sums& sums) {
  const Warps<Instruction> mma;
  auto left = mma.get_slice(threadIdx.x).partition_fragment_A(a);
  auto right = mma.get_slice(threadIdx.x).partition_fragment_B(b);
  const auto load = [](auto tiled, const auto& from, auto& to) {
    const auto own = tiled.get_slice(threadIdx.x);
    copy(tiled, own.partition_S(from), own.retile_D(to));
  };
  load(make_tiled_copy_A(Copy_Atom<LoadA, typename A::value_type>{}, mma), a, left);
  load(make_tiled_copy_B(Copy_Atom<LoadB, typename B::value_type>{}, mma), b, right);
  gemm(mma, left, right, sums);
}

/// Starts to copy a dense tile, with an instruction that moves a `Word` at a time.
template <class Word, class T>
__device__ void fetch(const T* from, T* to) {
  for (int i = threadIdx.x; i < side * width * sizeof(T) / sizeof(Word); i += threads) {
    const Word& source = reinterpret_cast<const Word*>(from)[i];
    Word& destination = reinterpret_cast<Word*>(to)[i];
    if constexpr (sizeof(Word) == 16) {
      SM80_CP_ASYNC_CACHEGLOBAL<Word>::copy(source, destination);
    } else {
      SM80_CP_ASYNC_CACHEALWAYS<Word>::copy(source, destination);
    }
  }
}

/// The operands are sequences of dense tiles, in the order `Major`. Three are in shared memory at once.
template <class Instruction, class LoadA, class LoadB, class Major, class Word, class A, class B, class C>
__device__ void pipelined_product(const A* a, const B* b, C* c, int tiles) {
  constexpr int stages = 3;
  constexpr int size = side * width;
  __shared__ alignas(16) A left[stages][size];
  __shared__ alignas(16) B right[stages][size];
  const auto layout = make_layout(Shape<Int<side>, Int<width>>{}, Major{});
  const auto result = make_tensor(make_gmem_ptr(c), Shape<Int<side>, Int<side>>{}, LayoutRight{});
  auto own = Warps<Instruction>{}.get_slice(threadIdx.x).partition_C(result);
  auto sums = make_fragment_like(own);
  clear(sums);
  for (int tile = 1 - stages; tile < tiles; ++tile) {
    cp_async_wait<stages - 2>();
    __syncthreads();
    if (const int next = tile + stages - 1; next < tiles) {
      fetch<Word>(a + next * size, left[next % stages]);
      fetch<Word>(b + next * size, right[next % stages]);
    }
    cp_async_fence();
    if (tile < 0) continue;
    multiply<Instruction, LoadA, LoadB>(make_tensor(make_smem_ptr(&left[tile % stages][0]), layout),
                                        make_tensor(make_smem_ptr(&right[tile % stages][0]), layout), sums);
  }
  copy(sums, own);
}

using X1 = SM75_U32x1_LDSM_N;
using X2 = SM75_U32x2_LDSM_N;
using X4 = SM75_U32x4_LDSM_N;
using X1Transposed = SM75_U16x2_LDSM_T;
using X2Transposed = SM75_U16x4_LDSM_T;
using X4Transposed = SM75_U16x8_LDSM_T;
using Half = SM80_16x8x16_F32F16F16F32_TN;

}  // namespace

#define PRODUCT(name, A, B, C, ...)                                          \
  extern "C" __global__ void name(const A* a, const B* b, C* c, int tiles) { \
    pipelined_product<__VA_ARGS__>(a, b, c, tiles);                          \
  }

PRODUCT(f16, half_t, half_t, float, Half, X4, X2, LayoutRight, uint128_t)
PRODUCT(f16_transposed, half_t, half_t, float, Half, X4Transposed, X2Transposed, LayoutLeft, uint64_t)
PRODUCT(f16_shallow, half_t, half_t, float, SM75_16x8x8_F32F16F16F32_TN, X2, X1, LayoutRight, uint32_t)
PRODUCT(bf16_transposed, bfloat16_t, bfloat16_t, float, SM80_16x8x16_F32BF16BF16F32_TN, X1Transposed,
        X4Transposed, LayoutLeft, uint128_t)
PRODUCT(bf16_shallow, bfloat16_t, bfloat16_t, float, SM80_16x8x8_F32BF16BF16F32_TN, X1, X2, LayoutRight,
        uint128_t)
PRODUCT(s8_s8, int8_t, int8_t, int, SM80_16x8x32_S32S8S8S32_TN, X4, X4, LayoutRight, uint128_t)
PRODUCT(s8_u8, int8_t, uint8_t, int, SM80_16x8x32_S32S8U8S32_TN, X4, X2, LayoutRight, uint128_t)
PRODUCT(u8_s8, uint8_t, int8_t, int, SM80_16x8x32_S32U8S8S32_TN, X4, X2, LayoutRight, uint128_t)
PRODUCT(u8_u8, uint8_t, uint8_t, int, SM80_16x8x32_S32U8U8S32_TN, X4, X2, LayoutRight, uint128_t)
PRODUCT(s8_u8_shallow, int8_t, uint8_t, int, SM80_16x8x16_S32S8U8S32_TN, X2, X1, LayoutRight, uint128_t)

/// For 32 queries and keys of 64 features. A thread takes the softmax of a row in shared memory.
extern "C" __global__ void attention(const half_t* q, const half_t* k, const half_t* v, float* out) {
  __shared__ alignas(16) half_t inputs[3][side * width];
  __shared__ float scores[side][side];
  __shared__ alignas(16) half_t weights[side][side];
  fetch<uint128_t>(q, inputs[0]);
  fetch<uint128_t>(k, inputs[1]);
  cp_async_fence();
  fetch<uint128_t>(v, inputs[2]);
  cp_async_fence();
  cp_async_wait<1>();
  __syncthreads();

  const Shape<Int<side>, Int<width>> wide;
  const Shape<Int<side>, Int<side>> square;
  const auto own = Warps<Half>{}.get_slice(threadIdx.x);
  const auto rows = [](auto* first, auto shape) {
    return make_tensor(make_smem_ptr(first), shape, LayoutRight{});
  };
  auto products = partition_fragment_C(Warps<Half>{}, square);
  clear(products);
  multiply<Half, X4, X4>(rows(&inputs[0][0], wide), rows(&inputs[1][0], wide), products);
  copy(products, own.partition_C(rows(&scores[0][0], square)));
  __syncthreads();
  if (const unsigned row = threadIdx.x; row < side) {
    float total = 0;
    for (float& score : scores[row]) total += score = __expf(score / 8);
    for (int key = 0; key < side; ++key) weights[row][key] = half_t(scores[row][key] / total);
  }
  cp_async_wait<0>();
  __syncthreads();
  auto sums = partition_fragment_C(Warps<Half>{}, wide);
  clear(sums);
  const auto values = make_tensor(make_smem_ptr(&inputs[2][0]), Shape<Int<width>, Int<side>>{}, LayoutLeft{});
  multiply<Half, X4, X4Transposed>(rows(&weights[0][0], square), values, sums);
  copy(sums, own.partition_C(make_tensor(make_gmem_ptr(out), wide, LayoutRight{})));
}

/// Of signed bytes, and of the same bits as unsigned ones.
extern "C" __global__ void dot_products(const int* a, const int* b, float* out, int words) {
  using Reduce = cub::BlockReduce<float, threads>;
  __shared__ Reduce::TempStorage storage[2];
  int sum = 0;
  unsigned unsigned_sum = 0;
  for (int i = threadIdx.x; i < words; i += threads) {
    sum = __dp4a(a[i], b[i], sum);
    unsigned_sum = __dp4a(static_cast<unsigned>(a[i]), static_cast<unsigned>(b[i]), unsigned_sum);
  }
  const float2 totals = {Reduce(storage[0]).Sum(static_cast<float>(sum)),
                         Reduce(storage[1]).Sum(static_cast<float>(unsigned_sum))};
  if (threadIdx.x == 0) *reinterpret_cast<float2*>(out) = totals;
}
