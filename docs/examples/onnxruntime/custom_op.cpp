#include "custom_op.h"

#include <exception>

namespace {

/// That of the operator which this thread is in, or null.
thread_local const Ort::KernelContext* running = nullptr;

}  // namespace

void SessionThreads::parallel_for(int count, const std::function<void(int)>& task) {
  if (running == nullptr) {  // While compiling.
    for (int i = 0; i < count; ++i) task(i);
    return;
  }
  ++loops;
  auto call = std::cref(task);
  running->ParallelFor(
      [](void* data, std::size_t i) { (*static_cast<decltype(call)*>(data))(static_cast<int>(i)); }, count, 0,
      &call);
}

CompiledProgram::CompiledProgram(const kiln::Program& program, const std::shared_ptr<SessionThreads>& threads)
    : name(program.name()), executable(kiln::Device::open("cpu", {.thread_pool = threads}).compile(program)) {
  for (const kiln::BufferInfo& buffer : program.buffers()) {
    if (buffer.access == kiln::BufferAccess::read) inputs.push_back(buffer.name);
    if (buffer.access == kiln::BufferAccess::write) output = buffer.name;
  }
}

OrtStatusPtr KilnNode::ComputeV2(OrtKernelContext* handle) {
  const Ort::KernelContext context(handle);
  OrtStatusPtr status = nullptr;
  running = &context;
  try {
    compute(context);
  } catch (const std::exception& error) {
    status = Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
  running = nullptr;
  return status;
}

void KilnNode::compute(const Ort::KernelContext& context) {
  kiln::Arguments arguments;
  for (const std::string& name : program_.inputs) {
    const Ort::ConstValue input = context.GetInput(arguments.size());
    const kiln::ExternalMemory memory(input.GetTensorRawData(), input.GetTensorSizeInBytes());
    const kiln::Shape shape = input.GetTensorTypeAndShapeInfo().GetShape();
    arguments.push_back({name, kiln::Tensor::borrow(memory, kiln::f32, shape)});
  }
  const kiln::Shape shape = context.GetInput(0).GetTensorTypeAndShapeInfo().GetShape();
  void* const output = context.GetOutput(0, shape).GetTensorMutableRawData();
  arguments.push_back({program_.output, kiln::Tensor::borrow(output, kiln::f32, shape)});

  Ort::Allocator allocator = context.GetAllocator(*context.GetInput(0).GetTensorMemoryInfo());
  const std::size_t bytes = program_.executable.scratch_bytes(arguments);
  Ort::MemoryAllocation block = allocator.GetAllocation(bytes);
  const auto scratch = kiln::Tensor::borrow(block.get(), kiln::u8, {static_cast<std::int64_t>(bytes)});

  const std::scoped_lock lock(mutex_);
  if (launch_) {
    launch_->rebind(arguments, scratch);
  } else {
    launch_ = program_.executable.bind(arguments, scratch);
  }
  launch_->start();
  launch_->wait();
}
