#pragma once

// All of kiln.

#include <kiln/builder.h>
#include <kiln/compare.h>
#include <kiln/device.h>
#include <kiln/emit.h>
#include <kiln/evaluate.h>
#include <kiln/export.h>
#include <kiln/files.h>
#include <kiln/gguf.h>
#include <kiln/gradient.h>
#include <kiln/graph.h>
#include <kiln/graph_ops.h>
#include <kiln/memory_report.h>
#include <kiln/pointwise.h>
#include <kiln/registry.h>
#include <kiln/version.h>
