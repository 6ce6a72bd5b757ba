/* Products in assembly, which a dialect gives as TF_ROW_SUMS. It needs in its text how many runs of int16 a vector has:
   ${INPUT_RUNS} for the input, and ${STATE_RUNS} for the state. */

static TF_ASSEMBLY void input_sums(TF_REGISTER const int8_t *w, TF_REGISTER const int16_t *x, TF_REGISTER int32_t *sums,
                                   TF_REGISTER int32_t *end) {
    __asm__(TF_ROW_SUMS("${INPUT_RUNS}"));
}

static TF_ASSEMBLY void state_sums(TF_REGISTER const int8_t *w, TF_REGISTER const int16_t *x, TF_REGISTER int32_t *sums,
                                   TF_REGISTER int32_t *end) {
    __asm__(TF_ROW_SUMS("${STATE_RUNS}"));
}
