#pragma once

#include "base/buffer.h"

/* Appends each line after a space if both texts have it, a '-' if only `before` does, or a '+' if only `after` does. */
void diff_lines(struct buffer *out, const char *before, const char *after);
