#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>

#include "ir/launch/plan.h"

namespace kiln {

/// What generated code says of the source that it came from.
class SourceLines {
 public:
  /// `source` is the program before it was lowered.
  SourceLines(const ir::Module& source, const ir::Plan& plan);

  /// The name of a place's file, without control characters.
  const std::string& file(ir::Span where) const { return files_.at(where.file); }
  /// "smooth_l1.kir:18: let d = x - y", in ASCII. For C++ it has the names on that line in place of its text.
  std::string comment(std::string_view entry, const std::string& file, std::uint32_t line) const;
  /// The name of the first `let` in that entry which is just this id, or else the id's own.
  std::string name_of(std::string_view entry, ir::Op id, unsigned axis) const;
  /// The entry that a line of generated text names, or "".
  std::string_view entry_in(std::string_view line) const;

 private:
  struct Line {
    std::string text;
    std::string regions;
  };
  struct Entry {
    std::map<std::pair<std::string, std::uint32_t>, Line> lines;
    std::map<std::pair<ir::Op, std::uint64_t>, std::string> ids;
  };

  std::vector<std::string> files_;
  std::map<std::string, Entry, std::less<>> entries_;
};

/// Null, unless `line_info` is set.
std::shared_ptr<const SourceLines> lines_if(bool line_info, const ir::Module& source, const ir::Plan& plan);

}  // namespace kiln
