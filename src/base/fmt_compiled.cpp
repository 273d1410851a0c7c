// Debian has no static fmt, and as headers alone it adds six seconds to every file that formats anything.
// So its out-of-line half is compiled here, once.
#include <fmt/format-inl.h>

namespace fmt::detail {

using Buffer = buffer<char>;

template void vformat_to(Buffer&, string_view, format_args, locale_ref);
template void Buffer::append(const char*, const char*);
template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template thousands_sep_result<char> thousands_sep_impl<char>(locale_ref);
template char decimal_point_impl<char>(locale_ref);
template std::locale locale_ref::get<std::locale>() const;

}  // namespace fmt::detail
