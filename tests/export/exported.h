#pragma once

// Builds the C clients of this folder against an export, and runs them.

#include <string>

#include <kiln/arguments.h>
#include <kiln/compile_options.h>
#include <kiln/program.h>

#include "tests/tools/shell.h"

namespace kiln::test {

/// The C compiler for C99, with every warning an error.
inline const std::string strict_c = "${CC:-'" KILN_CC "'} -std=c99 -pedantic -Wall -Wextra -Werror";

bool is_full_run();

/// The bytes of NAME_params, as a C compiler lays these members out.
std::string params_struct(const std::vector<Scalar>& members);

/// An export called `program`, with BACKEND_client.c built against it. Code for the other architecture of
/// processor runs under qemu.
class Client {
 public:
  Client(const Program& program, const std::string& backend, const CompileOptions& options = {});

  /// As Executable::run. A fault is thrown with its code, file and line, and the whole report as its message.
  /// See each client for its `other_way`.
  TensorMap run(const Arguments& arguments, bool other_way = false) const;

 private:
  Program program_;
  CompileOptions options_;
  Shell shell_;
  std::string command_ = "./client";
};

Program lookup_program();
/// For that program. Its table's elements are about `level`.
Arguments lookup_arguments(std::uint32_t length, std::uint32_t width, float level = 3);
/// Holds a client of it to a device, and to its faults.
void check_lookup(const std::string& backend, const std::string& processor = "");

}  // namespace kiln::test
