/* ---- Arithmetic ----
 * The operators of launch expressions. They are exact, in 128 bits. One that can fail is given its
 * own text; it notes the failure and gives 0, so that evaluation can finish.
 */

TKC_COLD TKC_ROUTINE void tkc_undefined(tkc_call *call, const char *text, const char *problem) {
    if (!call->undefined) call->undefined = text, call->problem = problem;
}

#define TKC_CHECKED(name) \
    TKC_HELPER tkc_int name(tkc_call *call, const char *text, tkc_int a, tkc_int b)
#define TKC_OVERFLOW (tkc_undefined(call, text, "overflows"), 0)
#define TKC_BY_ZERO (tkc_undefined(call, text, "divides by zero"), 0)
#define TKC_BAD_SHIFT (tkc_undefined(call, text, "shifts by less than 0 or more than 63"), 0)

/* Unlike a cast, it hides its operand from warnings about conditions such as `(a < b) == 2`. */
TKC_HELPER tkc_int tkc_wide(tkc_int a) { return a; }
TKC_HELPER tkc_int tkc_min(tkc_int a, tkc_int b) { return a < b ? a : b; }
TKC_HELPER tkc_int tkc_max(tkc_int a, tkc_int b) { return a > b ? a : b; }

TKC_CHECKED(tkc_add) { return __builtin_add_overflow(a, b, &a) ? TKC_OVERFLOW : a; }
TKC_CHECKED(tkc_subtract) { return __builtin_sub_overflow(a, b, &a) ? TKC_OVERFLOW : a; }

/* Products and quotients of 128 bits are long and slow, so narrow operands go round them. */
#define TKC_WIDE(name) \
    TKC_ROUTINE tkc_int name(tkc_call *call, const char *text, tkc_int a, tkc_int b)
#define TKC_DIVIDES_NARROWLY (a == (uint64_t)a && b == (uint64_t)b && b != 0)

TKC_WIDE(tkc_wide_product) { return __builtin_mul_overflow(a, b, &a) ? TKC_OVERFLOW : a; }

/* The least integer divided by -1 would trap. */
TKC_WIDE(tkc_wide_quotient) {
    if (b == 0) return TKC_BY_ZERO;
    return b == -1 ? tkc_subtract(call, text, 0, a) : a / b;
}

TKC_WIDE(tkc_wide_remainder) {
    if (b == 0) return TKC_BY_ZERO;
    return b == -1 ? 0 : a % b;
}

TKC_WIDE(tkc_wide_cdiv) {
    const bool rounds_up = tkc_wide_remainder(call, text, a, b) != 0 && (a < 0) == (b < 0);
    return tkc_wide_quotient(call, text, a, b) + rounds_up;
}

TKC_CHECKED(tkc_multiply) {
    const bool is_narrow = a == (int64_t)a && b == (int64_t)b;
    return is_narrow ? (tkc_int)(int64_t)a * (int64_t)b : tkc_wide_product(call, text, a, b);
}

TKC_CHECKED(tkc_quotient) {
    return TKC_DIVIDES_NARROWLY ? (uint64_t)a / (uint64_t)b : tkc_wide_quotient(call, text, a, b);
}

TKC_CHECKED(tkc_remainder) {
    return TKC_DIVIDES_NARROWLY ? (uint64_t)a % (uint64_t)b : tkc_wide_remainder(call, text, a, b);
}

TKC_CHECKED(tkc_cdiv) {
    if (!TKC_DIVIDES_NARROWLY) return tkc_wide_cdiv(call, text, a, b);
    return (uint64_t)a / (uint64_t)b + ((uint64_t)a % (uint64_t)b != 0);
}

TKC_CHECKED(tkc_shift_left) {
    return b < 0 || b > 63 ? TKC_BAD_SHIFT : tkc_multiply(call, text, a, (tkc_int)1 << b);
}

TKC_CHECKED(tkc_shift_right) { return b < 0 || b > 63 ? TKC_BAD_SHIFT : a >> b; }

TKC_HELPER tkc_int tkc_next_power_of_2(tkc_call *call, const char *text, tkc_int a) {
    tkc_int power = 1;
    if (a > (tkc_int)1 << 126) return TKC_OVERFLOW;
    while (power < a) power *= 2;
    return power;
}

/* An extent of a grid or of a tensor. */
TKC_HELPER int64_t tkc_size(tkc_call *call, const char *text, tkc_int a) {
    return (int64_t)(a < INT64_MIN || a > INT64_MAX ? TKC_OVERFLOW : a);
}
