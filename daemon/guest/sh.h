/* The lasting shell of an image without bash. */
#pragma once

#include "base/buffer.h"

#define SH_PATH "/bin/sh"

/* As script_write_loop(). */
void sh_write_loop(struct buffer *out, unsigned number);
