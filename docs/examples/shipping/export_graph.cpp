#include <kiln/kiln.h>

int main() {
  kiln::Graph graph("classifier");
  const kiln::Value x = graph.input("x", kiln::f32, {"batch", 2});
  const kiln::Value weight = graph.input("weight", kiln::f32, {3, 2});
  graph.output("chances", softmax(linear(x, weight)));
  kiln::export_program(graph.program({.target = kiln::Target::cpu()}), "cpu", "kernels");
}
