#include "tests/tools/shell.h"
