/* ---- Arithmetic ----
 * The operators of launch expressions. Values wrap at 64 bits, and nothing is undefined.
 */

#define TKC_OPERATOR(name, result) \
    TKC_HELPER int64_t name(int64_t a, int64_t b) { return (int64_t)(result); }

TKC_OPERATOR(tkc_add, (uint64_t)a + (uint64_t)b)
TKC_OPERATOR(tkc_subtract, (uint64_t)a - (uint64_t)b)
TKC_OPERATOR(tkc_multiply, (uint64_t)a * (uint64_t)b)
TKC_OPERATOR(tkc_and, a & b)
TKC_OPERATOR(tkc_or, a | b)
TKC_OPERATOR(tkc_xor, a ^ b)
TKC_OPERATOR(tkc_shift_left, (uint64_t)a << (b & 63))
TKC_OPERATOR(tkc_shift_right, a >> (b & 63))
TKC_OPERATOR(tkc_equal, a == b)
TKC_OPERATOR(tkc_unequal, a != b)
TKC_OPERATOR(tkc_less, a < b)
TKC_OPERATOR(tkc_at_most, a <= b)
TKC_OPERATOR(tkc_greater, a > b)
TKC_OPERATOR(tkc_at_least, a >= b)
TKC_OPERATOR(tkc_min, a < b ? a : b)
TKC_OPERATOR(tkc_max, a > b ? a : b)

/* `b` is not 0. The least integer divided by -1 would trap. */
TKC_OPERATOR(tkc_quotient, b == -1 ? tkc_subtract(0, a) : a / b)
TKC_OPERATOR(tkc_remainder, b == -1 ? 0 : a % b)
TKC_OPERATOR(tkc_cdiv, tkc_quotient(a, b) + (tkc_remainder(a, b) != 0 && (a < 0) == (b < 0)))

/* `b`, if it can divide. Otherwise note that `division` failed, and let evaluation finish. */
TKC_HELPER int64_t tkc_divisor(tkc_scope *scope, int64_t b, const char *division) {
    if (b != 0) return b;
    if (!scope->undefined) scope->undefined = division;
    return 1;
}

TKC_HELPER bool tkc_true(int64_t a) { return a != 0; }
TKC_HELPER int64_t tkc_not(int64_t a) { return a == 0; }
TKC_HELPER int64_t tkc_negate(int64_t a) { return tkc_subtract(0, a); }
TKC_HELPER int64_t tkc_invert(int64_t a) { return ~a; }

TKC_HELPER int64_t tkc_next_power_of_2(int64_t a) {
    return a <= 1 ? 1 : tkc_shift_left(1, 64 - __builtin_clzll((uint64_t)a - 1));
}
