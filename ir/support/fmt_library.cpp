// The functions that fmt's headers leave to its library. They are weak symbols here, so that they clash with
// no fmt that a user links.

#include <fmt/format.h>

#undef FMT_FUNC
#define FMT_FUNC __attribute__((weak))
#include <fmt/format-inl.h>

using Locale = decltype(std::declval<fmt::format_context>().locale());
template fmt::detail::thousands_sep_result<char> fmt::detail::thousands_sep_impl<char>(Locale);
template char fmt::detail::decimal_point_impl<char>(Locale);
