#include "fixed_point.h"

struct addition {
    int count, is_signed;
    int32_t a_zero, b_zero, y_zero;
    struct multiplier first, second, result;
};
