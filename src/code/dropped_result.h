/* dropped_result.h - whether a function delivers its result in the registers where one is expected.
 */
#pragma once

#include "code/body.h"

/* False if the compiler may have dropped the function's result because no caller wants it, as it
 * can in a clone or a function that is not exported. */
bool dropped_result_is_kept(struct bodies *cache, const struct body *b);

/* The same for a result in two registers. LLVM drops either half, and puts the other first. */
bool dropped_result_keeps_second_word(struct bodies *cache, const struct body *b);

/* The same for a part of the result that belongs in the floating-point register `reg`. */
bool dropped_result_keeps_float(struct bodies *cache, const struct body *b, unsigned reg);

/* Whether the compiler had to keep to the convention: the function is exported, or unoptimised. */
bool dropped_result_is_ruled_out(const struct body *b);

/* Whether the code itself shows that the second result register holds a part of the result: the
 * function sets it for no other purpose, or a caller reads it. */
bool dropped_result_shows_second_word(struct bodies *cache, const struct body *b);
