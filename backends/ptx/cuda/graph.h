#pragma once

#include "backends/ptx/cuda/context.h"

namespace kiln::cuda {

/// A chain of launches and fills that the driver queues in one call. It is built node by node, since a
/// capture would restrict what the process's other threads may call. The context must be current for every
/// use.
class Graph {
 public:
  explicit Graph(const Context& context);
  Graph(Graph&& other) noexcept;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  /// It does not wait: the driver frees a graph once its queued runs are over.
  ~Graph();

  /// The driver copies the arguments.
  void add(const KernelNode& launch);
  void add(const FillNode& fill);
  /// After the last `add`, and before the first `launch`.
  void instantiate();
  void launch() const;

 private:
  template <class Add>
  void append(Add add);

  const Context& context_;
  const Api& api_;
  GraphHandle nodes_ = nullptr;
  GraphNode last_ = nullptr;
  GraphInstance instance_ = nullptr;
};

}  // namespace kiln::cuda
