/* ---- Element types ---- */

static const tkc_element *tkc_element_of(int64_t type) {
    return &tkc_elements[type >= TKC_BOOL && type <= TKC_F64 ? type : 0];
}

/* Give the bits of the nearest float of `type`, with ties to even, or fail if there is none. */
TKC_HELPER bool tkc_round(double value, int64_t type, int64_t *result) {
    const tkc_element *to = tkc_element_of(type);
    const uint64_t one = 1;
    uint64_t bits, magnitude;
    memcpy(&bits, &value, sizeof bits);
    const uint64_t fraction = bits & ((one << 52) - 1), sign = bits >> 63 << (8 * to->bytes - 1);
    const int64_t exponent = (int64_t)(bits >> 52 & 0x7ff) - 1023, least = 1 - to->bias;

    if (type == TKC_F64) {
        magnitude = bits;
    } else if (exponent == 1024 && type == TKC_F8E4M3) { /* it has a NaN, but no infinity */
        *result = 0x7f;
        return fraction != 0;
    } else if (exponent == 1024) {
        magnitude = (to->most + 1) | (uint64_t)(fraction != 0) << (to->fraction_bits - 1);
    } else {
        const int64_t lost = tkc_min(52 - to->fraction_bits + tkc_max(least - exponent, 0), 63);
        const uint64_t whole = fraction | one << 52;
        const uint64_t rounded = (whole + (one << (lost - 1)) - 1 + (whole >> lost & 1)) >> lost;
        /* The leading one, and any carry out of the fraction, add to the exponent. */
        magnitude = ((uint64_t)tkc_max(exponent - least, 0) << to->fraction_bits) + rounded;
        if (magnitude > to->most) return false;
    }
    *result = (int64_t)(sign | magnitude);
    return true;
}

/* The value of what `tkc_round` gave. */
TKC_HELPER double tkc_real_of(int64_t bits, int64_t type) {
    const tkc_element *from = tkc_element_of(type);
    const uint64_t one = 1, sign = one << (8 * from->bytes - 1), magnitude = (uint64_t)bits & ~sign;
    if (type == TKC_F64) return tkc_integer(bits).real;
    const int64_t exponent = (int64_t)(magnitude >> from->fraction_bits);
    const uint64_t fraction = magnitude & ((one << from->fraction_bits) - 1);
    const uint64_t whole = fraction | (uint64_t)(exponent != 0) << from->fraction_bits;
    const tkc_int power = tkc_max(exponent, 1) - from->bias - from->fraction_bits;
    double value = (double)whole * tkc_integer((power + 1023) << 52).real;
    if (magnitude > from->most) value = fraction ? __builtin_nan("") : __builtin_inf();
    return (uint64_t)bits & sign ? -value : value;
}
