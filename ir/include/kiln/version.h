#pragma once

// The release. CMake reads it from here.

#define KILN_VERSION_MAJOR 0
#define KILN_VERSION_MINOR 1
#define KILN_VERSION_PATCH 0

/// For `#if`: whether this release is that one or a later one.
#define KILN_VERSION_AT_LEAST(major, minor, patch)                                  \
  (KILN_VERSION_MAJOR * 1000000 + KILN_VERSION_MINOR * 1000 + KILN_VERSION_PATCH >= \
   (major) * 1000000 + (minor) * 1000 + (patch))
