/* Each thread starts on its own ranges of rows, whose data its cache may hold. Then it takes what the others have not
   begun, from their last range back, since cores may differ in speed. Without OpenMP the first worker takes all. */
#ifdef _OPENMP
#define TF_PRAGMA(text) _Pragma(#text)
#else
#define TF_PRAGMA(text)
#endif
#define TF_ON_THREADS(count) TF_PRAGMA(omp parallel for num_threads(count) schedule(static))

/* Each has a line of the cache to itself. */
struct claim {
    int is_taken, padding[15];
};

/* A worker's next range, or -1. Each has `share` of them, and `tried` counts those that it has looked at. */
TF_INLINE int next_range(struct claim *claims, int count, int share, int worker, int *tried) {
    while (worker * share < count && *tried < count) {
        const int turn = (*tried)++, range = (worker * share + (turn < share ? turn : count + share - 1 - turn)) % count;
        int was_taken;
        TF_PRAGMA(omp atomic capture)
        was_taken = claims[range].is_taken++;
        if (!was_taken) return range;
    }
    return -1;
}
