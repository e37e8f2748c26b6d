#include "backends/ptx/cuda/graph.h"

#include <utility>

namespace kiln::cuda {

namespace {

constexpr std::string_view recording = "record a launch as a graph";

}  // namespace

Graph::Graph(const Context& context) : context_(context), api_(context.api()) {
  api_.check(api_.cuGraphCreate(&nodes_, 0), recording);
}

Graph::Graph(Graph&& other) noexcept
    : context_(other.context_),
      api_(other.api_),
      nodes_(std::exchange(other.nodes_, nullptr)),
      last_(other.last_),
      instance_(std::exchange(other.instance_, nullptr)) {}

Graph::~Graph() {
  if (instance_ != nullptr) api_.cuGraphExecDestroy(instance_);
  if (nodes_ != nullptr) api_.cuGraphDestroy(nodes_);
}

template <class Add>
void Graph::append(Add add) {
  GraphNode node = nullptr;
  api_.check(last_ == nullptr ? add(&node, nullptr, 0) : add(&node, &last_, 1), recording);
  last_ = node;
}

void Graph::add(const KernelNode& launch) {
  append([&](GraphNode* node, const GraphNode* after, std::size_t count) {
    return api_.cuGraphAddKernelNode(node, nodes_, after, count, &launch);
  });
}

void Graph::add(const FillNode& fill) {
  append([&](GraphNode* node, const GraphNode* after, std::size_t count) {
    return api_.cuGraphAddMemsetNode(node, nodes_, after, count, &fill, context_.handle());
  });
}

void Graph::instantiate() {
  api_.check(api_.cuGraphInstantiate_v2(&instance_, nodes_, nullptr, nullptr, 0), recording);
}

void Graph::launch() const { api_.check(api_.cuGraphLaunch(instance_, context_.stream()), "launch a graph"); }

}  // namespace kiln::cuda
