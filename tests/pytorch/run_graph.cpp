// Builds the graphs that test_graphs.py describes, and runs them.
//
//   kiln_run_graph GRAPH.json INPUTS.safetensors OUTPUTS.safetensors BACKEND TARGET fused|unfused

#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include <kiln/kiln.h>
#include <nlohmann/json.hpp>

namespace {

using Json = nlohmann::json;
using kiln::Value;

kiln::DType dtype(const Json& name) {
  return kiln::dtype_named(name.get<std::string>()).value_or(kiln::boolean);
}

kiln::Scalar scalar(const Json& number) {
  return number.is_number_integer() ? kiln::Scalar(number.get<std::int64_t>()) : number.get<double>();
}

class Reader {
 public:
  explicit Reader(const Json& steps) : graph_("described") {
    for (const Json& step : steps) run(step);
  }

  const kiln::Graph& graph() const { return graph_; }

 private:
  const Value& value(const Json& number) const { return values_.at(number.get<std::size_t>()); }

  /// A number, a name, or [value, axis].
  kiln::Dim dim(const Json& size) const {
    if (size.is_string()) return size.get<std::string>();
    return size.is_array() ? value(size[0]).dim(size[1]) : kiln::Dim(size.get<std::int64_t>());
  }

  std::vector<kiln::Dim> shape(const Json& step) const {
    std::vector<kiln::Dim> dims;
    for (const Json& size : step["shape"]) dims.push_back(dim(size));
    return dims;
  }

  Value make(const std::string& kind, const Json& step) {
    if (kind == "input") return graph_.input(step["name"], dtype(step["dtype"]), shape(step));
    if (kind == "constant") return graph_.constant(dtype(step["dtype"]), scalar(step["value"]), shape(step));
    if (kind == "arange") return graph_.arange(dtype(step["dtype"]), shape(step).at(0));
    const Value& x = value(step["x"]);
    if (kind == "detach") return detach(x);
    if (kind == "reshape") return reshape(x, shape(step));
    if (kind == "broadcast") return broadcast(x, shape(step));
    if (kind == "transpose") return transpose(x, step["axes"]);
    kiln::Slice range{.step = step["step"]};
    if (!step["start"].is_null()) range.start = step["start"];
    if (!step["end"].is_null()) range.end = step["end"];
    return slice(x, step["axis"], range);
  }

  void call(const Json& step) {
    std::map<std::string, Value> inputs;
    for (const auto& [name, number] : step["inputs"].items()) inputs.emplace(name, value(number));
    kiln::Attributes attributes;
    for (const auto& [name, text] : step["attributes"].items())
      attributes.set(name, kiln::Attribute::parse(text.get<std::string>()));
    const std::map<std::string, Value> outputs =
        call_by_name(step["op"].get<std::string>(), inputs, attributes);
    for (const Json& name : step["outputs"]) values_.push_back(outputs.at(name));
  }

  void run(const Json& step) {
    const std::string kind = step["kind"];
    if (kind == "call") return call(step);
    if (kind == "output") return graph_.output(step["name"], value(step["x"]));
    if (kind == "update") return graph_.update(value(step["input"]), value(step["x"]));
    if (kind != "gradients") return values_.push_back(make(kind, step));
    std::vector<Value> wanted;
    for (const Json& number : step["of"]) wanted.push_back(value(number));
    for (const Value& gradient : gradients(value(step["x"]), wanted)) values_.push_back(gradient);
  }

  kiln::Graph graph_;
  std::vector<Value> values_;
};

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  const Reader reader(Json::parse(std::ifstream(arguments.at(1))));
  const kiln::Program program = reader.graph().program(
      {.target = kiln::Target::named(arguments.at(5)), .fuse = arguments.at(6) == "fused"});
  std::fputs(program.to_text().c_str(), stdout);
  const kiln::TensorMap inputs = kiln::read_safetensors(arguments.at(2));
  kiln::write_safetensors(arguments.at(3),
                          arguments.at(4) == "reference"
                              ? kiln::evaluate(program, inputs)
                              : kiln::Device::open(arguments.at(4)).compile(program).run(inputs));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
