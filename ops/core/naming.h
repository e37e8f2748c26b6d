#pragma once

// Pieces that the messages about ops share.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <kiln/op.h>

namespace kiln::ops {

template <class Info>
std::vector<std::string> names_of(const std::vector<Info>& infos) {
  std::vector<std::string> names;
  names.reserve(infos.size());
  for (const Info& info : infos) names.push_back(info.name);
  return names;
}

/// "a, b or c"
std::string one_of(const std::vector<std::string>& words);

/// Throws unless `name` is among `known`. `what` is "input", "output" or "attribute".
void expect_known(std::string_view what, const std::string& name, const std::vector<std::string>& known);

/// Runs `action`, and sees that the message of an Error from it starts with the op's id.
void naming_op(const OpDef& op, const std::function<void()>& action);

}  // namespace kiln::ops
