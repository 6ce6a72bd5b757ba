/* Fused layers take turns. Each computes `rows` rows in every `ticks` ticks, from the tick `delay` on. */

/* The row that is due in this tick, or -1. */
TF_INLINE int row_due(int tick, int delay, unsigned rows, unsigned ticks, unsigned height) {
    const unsigned elapsed = (unsigned)(tick - delay) * rows;
    return tick >= delay && elapsed % ticks < rows && elapsed / ticks < height ? (int)(elapsed / ticks) : -1;
}
