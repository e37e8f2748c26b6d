// Prints the .kir text of a graph, for the benchmark's Python, which has no graphs of its own. Standard input
// is a JSON list of steps, as networks.py writes them. The last one gives the result.

#include <cstdint>
#include <exception>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include <kiln/graph.h>
#include <nlohmann/json.hpp>

namespace {

using namespace kiln;

Value value_of(Graph& graph, const nlohmann::json& step, const std::vector<Value>& inputs) {
  const auto op = step.at("op").get<std::string>();
  const auto name = step.at("name").get<std::string>();
  const nlohmann::json& settings = step.at("attributes");
  const auto sizes = settings.value("shape", std::vector<std::int64_t>());
  const std::vector<Dim> shape(sizes.begin(), sizes.end());
  if (op == "weight") return graph.weight(name, f32, shape);
  if (op == "input") return graph.input(name, settings.at("is_integer").get<bool>() ? i64 : f32, shape);
  if (op == "arange") return graph.arange(u32, shape.at(0));
  if (op == "reshape") return reshape(inputs.at(0), shape);
  if (op == "transpose") return transpose(inputs.at(0), settings.at("axes").get<std::vector<int>>());
  Attributes attributes;
  for (const auto& [key, value] : settings.items())
    attributes.set(key, Attribute::parse(value.is_string() ? value.get<std::string>() : value.dump()));
  return call(op, inputs, attributes);
}

}  // namespace

int main() try {
  Graph graph("network");
  std::map<std::string, Value> values;
  Value last;
  for (const nlohmann::json& step : nlohmann::json::parse(std::cin)) {
    std::vector<Value> inputs;
    for (const nlohmann::json& name : step.at("inputs")) inputs.push_back(values.at(name.get<std::string>()));
    last = values[step.at("name").get<std::string>()] = value_of(graph, step, inputs);
  }
  graph.output("out", last);
  std::cout << graph.program().to_text();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
