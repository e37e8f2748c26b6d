#include <cstdlib>

#include <kiln/compile_options.h>

std::string kiln::default_cache_folder() {
  if (const char* chosen = std::getenv("KILN_CACHE_DIR")) return chosen;
  // The XDG specification has a relative path ignored.
  if (const char* base = std::getenv("XDG_CACHE_HOME"); base != nullptr && *base == '/')
    return std::string(base) + "/kiln/compiled";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? std::string(home) + "/.cache/kiln/compiled" : "";
}
