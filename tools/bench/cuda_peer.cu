// What kiln is timed beside on an NVIDIA card: cuBLAS and cuDNN in strict f32, plain kernels for what those
// lack, and a copy. cuda_peer.py builds it with nvcc, and loads it.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <cudnn.h>

#include <cub/block/block_reduce.cuh>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}
void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error(cudnnGetErrorString(status));
}
void require(bool holds, const char* need) {
  if (!holds) throw std::runtime_error(std::string("the peer needs ") + need);
}

constexpr int threads = 256;
constexpr float one = 1;
constexpr float zero = 0;

unsigned blocks_for(std::int64_t count) { return static_cast<unsigned>((count + threads - 1) / threads); }

/// The sum over the block, in every thread.
__device__ float block_sum(float value) {
  using Reduce = cub::BlockReduce<float, threads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ float result;
  const float total = Reduce(storage).Sum(value);
  if (threadIdx.x == 0) result = total;
  __syncthreads();
  const float kept = result;
  __syncthreads();
  return kept;
}

__device__ float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
__device__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
__device__ float4 all(float x) { return {x, x, x, x}; }
__device__ float total_of(float4 a) { return (a.x + a.y) + (a.z + a.w); }

__global__ void two_products(int count, const float4* x, const float4* scale, const float4* grad,
                             float4* grad_x, float4* grad_scale) {
  const int i = blockIdx.x * threads + threadIdx.x;
  if (i >= count) return;
  const float4 g = grad[i], s = scale[i], v = x[i];
  grad_x[i] = g * s;
  grad_scale[i] = g * v;
}

__device__ float smooth(float difference) {
  const float distance = fabsf(difference);
  return distance < 1 ? 0.5F * distance * distance : distance - 0.5F;
}

__global__ void add_mean_loss(int count, const float4* prediction, const float4* target, float* mean) {
  float sum = 0;
  for (int i = blockIdx.x * threads + threadIdx.x; i < count; i += gridDim.x * threads) {
    const float4 p = prediction[i], t = target[i];
    sum += total_of({smooth(p.x - t.x), smooth(p.y - t.y), smooth(p.z - t.z), smooth(p.w - t.w)});
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) atomicAdd(mean, sum / (4.0F * count));
}

/// A block for each element of `rhs`, which scales one row of every matrix.
__global__ void row_gradients(int batch, int width, const float4* lhs, const float* rhs, const float4* grad,
                              float4* grad_lhs, float* grad_rhs) {
  const float4 scale = all(rhs[blockIdx.x]);
  float sum = 0;
  for (int step = threadIdx.x; step < batch * width; step += threads) {
    const int i = (step / width * gridDim.x + blockIdx.x) * width + step % width;
    const float4 g = grad[i];
    sum += total_of(g * lhs[i]);
    grad_lhs[i] = g * scale;
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) grad_rhs[blockIdx.x] = sum;
}

/// A block for each row, and a thread for each four of its elements.
__global__ void normalize_rows(const float4* x, const float4* weight, const float4* bias, float4* out) {
  const int i = blockIdx.x * threads + threadIdx.x;
  const float4 given = x[i];
  const float4 centred = given + all(-block_sum(total_of(given)) / (4 * threads));
  const float variance = block_sum(total_of(centred * centred)) / (4 * threads);
  out[i] = centred * all(rsqrtf(variance + 1e-5F)) * weight[threadIdx.x] + bias[threadIdx.x];
}

/// A block for each row of scores.
__global__ void hide_later_keys(int tokens, float* scores) {
  float* const row = scores + std::int64_t{blockIdx.x} * tokens;
  for (int key = blockIdx.x % tokens + 1 + threadIdx.x; key < tokens; key += threads) row[key] = -INFINITY;
}

constexpr int head_width = 128;

/// A warp for each column of a head's state, and a thread for each four of its rows.
__global__ void recurrence(int tokens, const float4* q, const float4* k, const float* v, const float* beta,
                           const float* log_decay, const float* initial, float* out, float* state) {
  const auto warp_sum = [](float value) {
    for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0U, value, lanes);
    return value;
  };
  const int lane = threadIdx.x % 32;
  const int warp = (blockIdx.x * threads + threadIdx.x) / 32;
  const int head = warp / head_width, column = warp % head_width;
  const int first = (head * head_width + 4 * lane) * head_width + column;
  float4 s = {initial[first], initial[first + head_width], initial[first + 2 * head_width],
              initial[first + 3 * head_width]};
  for (int t = head * tokens; t < (head + 1) * tokens; ++t) {
    const float4 key = k[t * 32 + lane], query = q[t * 32 + lane];
    s = s * all(expf(log_decay[t]));
    s = s + key * all((v[t * head_width + column] - warp_sum(total_of(s * key))) * beta[t]);
    const float answer = warp_sum(total_of(s * query));
    if (lane == 0) out[t * head_width + column] = answer;
  }
  state[first] = s.x;
  state[first + head_width] = s.y;
  state[first + 2 * head_width] = s.z;
  state[first + 3 * head_width] = s.w;
}

/// An array of f32 on the host, as cuda_peer.py lays it out. The shape has 1s in front.
struct HostArray {
  float* data;
  int shape[4];

  std::size_t count() const { return std::size_t{1} * shape[0] * shape[1] * shape[2] * shape[3]; }
};

/// The same array on the card.
struct Operand : HostArray {
  float4* quads() const { return reinterpret_cast<float4*>(data); }
  int quad_count() const {
    require(shape[3] % 4 == 0, "rows that are a multiple of 4 long");
    return static_cast<int>(count() / 4);
  }
};

/// Owns what one call makes, and frees it in reverse order.
class Resources {
 public:
  ~Resources() {
    while (!owned_.empty()) owned_.pop_back();
  }

  template <class Handle, class Status>
  Handle make(Status (*create)(Handle*), Status (*destroy)(Handle)) {
    Handle handle = nullptr;
    check(create(&handle));
    owned_.emplace_back(handle, destroy);
    return handle;
  }

  void* allocate(std::size_t bytes) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)));
    owned_.emplace_back(memory, cudaFree);
    return memory;
  }

  /// The default mode keeps to f32: TF32 has a mode of its own.
  cublasHandle_t blas() {
    const cublasHandle_t handle = make(cublasCreate, cublasDestroy);
    check(cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH));
    return handle;
  }
  cudnnHandle_t dnn() { return make(cudnnCreate, cudnnDestroy); }

  cudnnTensorDescriptor_t tensor(int n, int c, int h, int w) {
    const auto result = make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
    check(cudnnSetTensor4dDescriptor(result, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, n, c, h, w));
    return result;
  }
  cudnnTensorDescriptor_t tensor(const Operand& x) {
    return tensor(x.shape[0], x.shape[1], x.shape[2], x.shape[3]);
  }

 private:
  std::vector<std::shared_ptr<void>> owned_;
};

/// The op's inputs, then its outputs.
using Operands = std::vector<Operand>;
/// Queues one run.
using Run = std::function<void()>;

Run copy(Resources&, const Operands& x) {
  return [=] {
    check(cudaMemcpyAsync(x[1].data, x[0].data, x[0].count() * sizeof(float), cudaMemcpyDeviceToDevice));
  };
}

Run ln_scale_backward(Resources&, const Operands& x) {
  const int count = x[0].quad_count();
  return [=] {
    two_products<<<blocks_for(count), threads>>>(count, x[0].quads(), x[1].quads(), x[2].quads(),
                                                 x[3].quads(), x[4].quads());
  };
}

Run smooth_l1(Resources&, const Operands& x) {
  const int count = x[0].quad_count();
  return [=] {
    check(cudaMemsetAsync(x[2].data, 0, sizeof(float)));
    add_mean_loss<<<std::min(blocks_for(count), 1024U), threads>>>(count, x[0].quads(), x[1].quads(),
                                                                   x[2].data);
  };
}

Run mul_backward(Resources&, const Operands& x) {
  const int batch = x[0].shape[1], rows = x[0].shape[2], width = x[0].quad_count() / batch / rows;
  return [=] {
    row_gradients<<<rows, threads>>>(batch, width, x[0].quads(), x[1].data, x[2].quads(), x[3].quads(),
                                     x[4].data);
  };
}

Run layer_norm(Resources&, const Operands& x) {
  require(x[0].shape[3] == 4 * threads, "rows of 1,024");
  return [=] {
    normalize_rows<<<x[0].shape[2], threads>>>(x[0].quads(), x[1].quads(), x[2].quads(), x[3].quads());
  };
}

Run gated_delta(Resources&, const Operands& x) {
  require(x[5].shape[2] == head_width && x[5].shape[3] == head_width, "a state of 128 by 128");
  return [=] {
    recurrence<<<blocks_for(x[0].shape[1] * head_width * 32), threads>>>(
        x[0].shape[2], x[0].quads(), x[1].quads(), x[2].data, x[3].data, x[4].data, x[5].data, x[6].data,
        x[7].data);
  };
}

// cuBLAS reads a row-major matrix as its transpose, so each product is given with its operands swapped.
Run matmul(Resources& resources, const Operands& x) {
  const int rows = x[0].shape[2], depth = x[0].shape[3], columns = x[1].shape[3];
  return [=, blas = resources.blas()] {
    check(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, columns, rows, depth, &one, x[1].data, columns,
                      x[0].data, depth, &zero, x[2].data, columns));
  };
}

Run softmax_of(Resources& resources, int rows, int width, const float* in, float* out) {
  return [=, dnn = resources.dnn(), shape = resources.tensor(rows, width, 1, 1)] {
    check(cudnnSoftmaxForward(dnn, CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE, &one, shape, in,
                              &zero, shape, out));
  };
}

Run softmax(Resources& resources, const Operands& x) {
  return softmax_of(resources, x[0].shape[2], x[0].shape[3], x[0].data, x[1].data);
}

/// Causal, by way of the whole matrix of scores.
Run attention(Resources& resources, const Operands& x) {
  const int heads = x[0].shape[0] * x[0].shape[1], tokens = x[0].shape[2], width = x[0].shape[3];
  const std::int64_t head = std::int64_t{tokens} * width, square = std::int64_t{tokens} * tokens;
  auto* const scores = static_cast<float*>(resources.allocate(heads * square * sizeof(float)));
  auto* const weights = static_cast<float*>(resources.allocate(heads * square * sizeof(float)));
  const Run normalize = softmax_of(resources, heads * tokens, tokens, scores, weights);
  const float scale = 1 / std::sqrt(static_cast<float>(width));
  return [=, blas = resources.blas()] {
    check(cublasSgemmStridedBatched(blas, CUBLAS_OP_T, CUBLAS_OP_N, tokens, tokens, width, &scale, x[1].data,
                                    width, head, x[0].data, width, head, &zero, scores, tokens, square,
                                    heads));
    hide_later_keys<<<heads * tokens, threads>>>(tokens, scores);
    normalize();
    check(cublasSgemmStridedBatched(blas, CUBLAS_OP_N, CUBLAS_OP_N, width, tokens, tokens, &one, x[2].data,
                                    width, head, weights, tokens, square, &zero, x[3].data, width, head,
                                    heads));
  };
}

/// cuDNN lists its algorithms from the fastest. Those of any other math type may round to TF32.
template <class Trial>
Trial fastest_in_f32(const std::vector<Trial>& trials, int count) {
  for (int i = 0; i < count; ++i) {
    if (trials[i].status == CUDNN_STATUS_SUCCESS && trials[i].mathType == CUDNN_FMA_MATH) return trials[i];
  }
  // With NVIDIA_TF32_OVERRIDE=0, which cuda_peer.py sets, the default type keeps to f32 too.
  for (int i = 0; i < count; ++i) {
    if (trials[i].status == CUDNN_STATUS_SUCCESS && trials[i].mathType == CUDNN_DEFAULT_MATH)
      return trials[i];
  }
  throw std::runtime_error("cuDNN has no algorithm in f32 for this convolution");
}

/// With a stride of 1, and padded by half the kernel.
Run conv2d_backward(Resources& resources, const Operands& x) {
  constexpr int most_trials = 32;
  const int* const kernel = x[1].shape;
  const cudnnHandle_t dnn = resources.dnn();
  const auto input = resources.tensor(x[0]), grad = resources.tensor(x[2]),
             bias = resources.tensor(1, kernel[0], 1, 1);
  const auto filter = resources.make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  check(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, kernel[0], kernel[1],
                                   kernel[2], kernel[3]));
  const auto geometry = resources.make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  check(cudnnSetConvolution2dDescriptor(geometry, kernel[2] / 2, kernel[3] / 2, 1, 1, 1, 1,
                                        CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check(cudnnSetConvolutionMathType(geometry, CUDNN_FMA_MATH));

  int count = 0;
  std::vector<cudnnConvolutionBwdDataAlgoPerf_t> for_input(most_trials);
  check(cudnnFindConvolutionBackwardDataAlgorithm(dnn, filter, grad, geometry, input, most_trials, &count,
                                                  for_input.data()));
  const auto input_algorithm = fastest_in_f32(for_input, count).algo;
  std::vector<cudnnConvolutionBwdFilterAlgoPerf_t> for_filter(most_trials);
  check(cudnnFindConvolutionBackwardFilterAlgorithm(dnn, input, grad, geometry, filter, most_trials, &count,
                                                    for_filter.data()));
  const auto filter_algorithm = fastest_in_f32(for_filter, count).algo;

  std::size_t input_bytes = 0, filter_bytes = 0;
  check(cudnnGetConvolutionBackwardDataWorkspaceSize(dnn, filter, grad, geometry, input, input_algorithm,
                                                     &input_bytes));
  check(cudnnGetConvolutionBackwardFilterWorkspaceSize(dnn, input, grad, geometry, filter, filter_algorithm,
                                                       &filter_bytes));
  const std::size_t bytes = std::max(input_bytes, filter_bytes);
  void* const workspace = resources.allocate(bytes);
  return [=] {
    check(cudnnConvolutionBackwardData(dnn, &one, filter, x[1].data, grad, x[2].data, geometry,
                                       input_algorithm, workspace, bytes, &zero, input, x[3].data));
    check(cudnnConvolutionBackwardFilter(dnn, &one, input, x[0].data, grad, x[2].data, geometry,
                                         filter_algorithm, workspace, bytes, &zero, filter, x[4].data));
    check(cudnnConvolutionBackwardBias(dnn, &one, grad, x[2].data, &zero, bias, x[5].data));
  };
}

/// As kiln times itself: each run between two events, and waited for.
float median_ms(Resources& resources, const Run& run) {
  constexpr int warm_ups = 100, samples = 301;
  const auto create = +[](cudaEvent_t* event) { return cudaEventCreate(event); };
  const cudaEvent_t start = resources.make(create, cudaEventDestroy),
                    end = resources.make(create, cudaEventDestroy);
  std::vector<float> times(warm_ups + samples);
  for (float& ms : times) {
    check(cudaEventRecord(start));
    run();
    check(cudaEventRecord(end));
    check(cudaEventSynchronize(end));
    check(cudaEventElapsedTime(&ms, start, end));
  }
  std::sort(times.begin() + warm_ups, times.end());
  return times[warm_ups + samples / 2];
}

}  // namespace

/// Runs `op` on the first `inputs` arrays, and fills the others. With `ms`, it is then timed. Returns null,
/// or what went wrong.
extern "C" const char* kiln_cuda_peer(const char* op, const void* host_arrays, int inputs, int count,
                                      float* ms) {
  static const std::map<std::string, Run (*)(Resources&, const Operands&)> ops = {
      {"copy", copy},           {"ln_scale_backward", ln_scale_backward},
      {"smooth_l1", smooth_l1}, {"mul_backward", mul_backward},
      {"matmul", matmul},       {"conv2d_backward", conv2d_backward},
      {"softmax", softmax},     {"gated_delta", gated_delta},
      {"attention", attention}, {"layer_norm", layer_norm}};
  static std::string problem;
  try {
    const auto* const arrays = static_cast<const HostArray*>(host_arrays);
    Resources resources;
    Operands operands;
    for (int i = 0; i < count; ++i) {
      const std::size_t bytes = arrays[i].count() * sizeof(float);
      operands.push_back({arrays[i]});
      operands[i].data = static_cast<float*>(resources.allocate(bytes));
      if (i < inputs) check(cudaMemcpy(operands[i].data, arrays[i].data, bytes, cudaMemcpyHostToDevice));
    }
    const Run run = ops.at(op)(resources, operands);
    run();
    check(cudaGetLastError());
    for (int i = inputs; i < count; ++i)
      check(cudaMemcpy(arrays[i].data, operands[i].data, arrays[i].count() * sizeof(float),
                       cudaMemcpyDeviceToHost));
    if (ms != nullptr) *ms = median_ms(resources, run);
    return nullptr;
  } catch (const std::exception& error) {
    problem = error.what();
    return problem.c_str();
  }
}
