#pragma once

// A kiln program as an operator of ONNX Runtime, on that engine's tensors, allocator and threads.

#include <onnxruntime_cxx_api.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <kiln/device.h>

/// The session's intra-op threads. The engine lends them only to a running operator.
class SessionThreads final : public kiln::ThreadPool {
 public:
  explicit SessionThreads(int count) : count_(count) {}

  int size() const override { return count_; }
  void parallel_for(int count, const std::function<void(int)>& task) override;

  /// How many loops the engine has run.
  std::atomic<int> loops = 0;

 private:
  int count_;
};

/// The program's `read` buffers are the inputs, and its one `write` buffer is the output. All are f32, and
/// the output has the shape of the first input.
struct CompiledProgram {
  CompiledProgram(const kiln::Program& program, const std::shared_ptr<SessionThreads>& threads);

  std::string name, output;
  std::vector<std::string> inputs;
  kiln::Executable executable;
};

/// One node of a model.
class KilnNode {
 public:
  explicit KilnNode(const CompiledProgram& program) : program_(program) {}

  OrtStatusPtr ComputeV2(OrtKernelContext* handle);  // NOLINT(readability-identifier-naming): the engine's

 private:
  void compute(const Ort::KernelContext& context);

  const CompiledProgram& program_;
  std::mutex mutex_;  // A session may be run from several threads at once, and a launch may not.
  std::optional<kiln::Launch> launch_;
};

// NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static): the engine's
struct KilnOp : Ort::CustomOpBase<KilnOp, KilnNode, true> {
  explicit KilnOp(CompiledProgram compiled) : program(std::move(compiled)) {}

  const char* GetName() const { return program.name.c_str(); }
  std::size_t GetInputTypeCount() const { return program.inputs.size(); }
  std::size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(std::size_t /*index*/) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  }
  ONNXTensorElementDataType GetOutputType(std::size_t /*index*/) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  }
  OrtStatusPtr CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* /*info*/, void** node) const {
    *node = new KilnNode(program);
    return nullptr;
  }

  CompiledProgram program;
};
// NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)
