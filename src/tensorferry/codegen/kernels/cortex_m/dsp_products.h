/* Assembly that the DSP's convolutions and dense layers share.

   One word of weights serves two channels, "low" and "high", at two depths: each half of it holds a byte of either.
   smlad takes them as int16, so they are unpacked first. If the layer `is_mixed`, the high ones are not: each half is
   256 * high + low, and is multiplied as it is. The low channel's sum is taken off again at the end. */

/* Leaves the low channel's weights in lr, and the high one's in `word`. */
#define TF_UNPACK(word, is_mixed)                                                                                     \
    "sxtb16 lr, " word "\n"                                                                                           \
    ".if !" is_mixed "\n sxtb16 " word ", " word ", ror #8\n .endif\n"

/* `count` times `code`, so many `together` in a loop that ends when r1 equals the word on top of the stack. */
#define TF_REPEAT(count, together, code)                                                                              \
    ".macro tf_repeated\n" code ".endm\n"                                                                             \
    ".rept (" count ") % " together "\n tf_repeated\n .endr\n"                                                        \
    "2:\n .if (" count ") >= " together "\n .rept " together "\n tf_repeated\n .endr\n .endif\n"                      \
    ".if (" count ") >= 2 * " together "\n ldr r2, [sp]\n cmp r1, r2\n bne 2b\n .endif\n"                             \
    ".purgem tf_repeated\n"
