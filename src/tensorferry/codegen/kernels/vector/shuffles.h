/* What goes across the lanes of vectors. */

TF_INLINE ints lane_numbers(void) {
    ints numbers = {0};
    TF_UNROLL for (int i = 0; i < TF_LANES; i++) numbers[i] = i;
    return numbers;
}

/* The lanes of `a` and then those of `b`, picked by numbers that the compiler can work out. */
TF_INLINE floats shuffled(floats a, floats b, ints places) {
#ifdef __clang__
    floats picked = a;
    TF_UNROLL for (int i = 0; i < TF_LANES; i++) picked[i] = (places[i] < TF_LANES ? a : b)[places[i] % TF_LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, places);
#endif
}

TF_INLINE floats first_lanes(floats x, int count, float rest) {
    return chosen(lane_numbers() < count, x, all_floats(rest));
}

/* These give their result in every lane. */
TF_INLINE floats sum_of_lanes(floats x) {
    TF_UNROLL for (int i = 0; i < 4; i++)
        if (1 << i < TF_LANES) x += shuffled(x, x, lane_numbers() ^ 1 << i);
    return x;
}

TF_INLINE floats greatest_of_lanes(floats x) {
    TF_UNROLL for (int i = 0; i < 4; i++)
        if (1 << i < TF_LANES) x = greater_floats(x, shuffled(x, x, lane_numbers() ^ 1 << i));
    return x;
}

/* Each round swaps one bit of the row's number with that bit of the lane's. */
TF_INLINE void transpose_square(floats *rows) {
    TF_UNROLL for (int round = 0; round < 4; round++)
        TF_UNROLL for (int i = 0; i < TF_LANES; i++) {
            const int bit = 1 << round;
            if (bit >= TF_LANES || i & bit) continue;
            const ints places = lane_numbers() + ((lane_numbers() & bit) >> round) * (TF_LANES - bit);
            const floats a = rows[i], b = rows[i + bit];
            rows[i] = shuffled(a, b, places), rows[i + bit] = shuffled(a, b, places + bit);
        }
}

/* Up to a vector's worth of rows and of columns. Of each column, `stored` numbers are written. */
TF_INLINE void transpose_block(const float *x, int x_step, int rows, int columns, float *y, int y_step, int stored) {
    floats square[TF_LANES];
    TF_UNROLL for (int i = 0; i < TF_LANES; i++) square[i] = i < rows ? floats_at(x + i * x_step) : all_floats(0);
    transpose_square(square);
    TF_UNROLL for (int i = 0; i < TF_LANES; i++)
        if (i < columns) store_floats(y + i * y_step, square[i], stored);
}

/* Lane i gets the sum of the lanes of row i. Each round halves the rows. */
TF_INLINE floats sums_of_square(floats *rows) {
    TF_UNROLL for (int round = 1; round <= 4; round++)
        TF_UNROLL for (int i = 0; i < TF_LANES >> round; i++) {
            const floats a = rows[2 * i], b = rows[2 * i + 1];
            rows[i] = shuffled(a, b, 2 * lane_numbers()) + shuffled(a, b, 2 * lane_numbers() + 1);
        }
    return rows[0];
}
