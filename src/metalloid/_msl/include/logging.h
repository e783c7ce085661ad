// os_log. A message is sent as its format and its typed values, and the host formats it (_backends/log.py).
#pragma once

#include "vectors.h"

// The back ends define these. The first gives a ticket for the others, or 0 if the message is dropped.
extern "C" unsigned long __mt_log_begin();
extern "C" void __mt_log_value(unsigned long ticket, int sort, unsigned long bits);
extern "C" void __mt_log_end(unsigned long ticket, const char* format);

namespace metal {
namespace __mt::logging {

// A value's sort is one of these, plus its size in bytes, plus `continues` for a vector's later components.
enum : int { unsigned_number = 0x00, signed_number = 0x10, real = 0x20, pointer = 0x30, other = 0x40, continues = 0x80 };

template <class T> __MT_FUNC void send(ulong ticket, T value, int flags = 0) {
    if constexpr (length_v<T> > 1) {
        for (int i = 0; i < length_v<T>; i++) logging::send(ticket, value[i], i ? continues : 0);
    } else if constexpr (__is_enum(T)) {
        logging::send(ticket, static_cast<__underlying_type(T)>(value), flags);
    } else if constexpr (__is_integral(T)) {
        __mt_log_value(ticket, flags + (__is_signed(T) ? signed_number : unsigned_number) + sizeof(T), ulong(value));
    } else if constexpr (any_number<T>) {
        __mt_log_value(ticket, flags + real + 4, __builtin_bit_cast(uint, float(value)));
    } else if constexpr (__is_pointer(T)) {
        __mt_log_value(ticket, flags + pointer + 8, ulong(value));
    } else {
        __mt_log_value(ticket, flags + other, 0);
    }
}

}  // namespace __mt::logging

// Every level is printed, whatever the subsystem and the category.
struct os_log {
    __MT_FUNC constexpr os_log(const char*, const char*) {}

#define __MT_LEVEL(name)                                                                         \
    template <class... Values> __MT_FUNC void name(const char* format, Values... values) const { \
        if (const ulong ticket = __mt_log_begin()) {                                             \
            (__mt::logging::send(ticket, values), ...);                                          \
            __mt_log_end(ticket, format);                                                        \
        }                                                                                        \
    }

    __MT_LEVEL(log)
    __MT_LEVEL(log_debug)
    __MT_LEVEL(log_info)
    __MT_LEVEL(log_error)
    __MT_LEVEL(log_fault)
#undef __MT_LEVEL
};

inline constexpr os_log os_log_default(nullptr, nullptr);

}  // namespace metal
