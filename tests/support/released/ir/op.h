#pragma once

// tests/compat never changes, and includes the table of operations by this name.

#include "ir/core/op.h"
