/*
 * An image's variables, working folder and user are a file in the image, which only sbx-init reads. So they travel with
 * its snapshots, commits and exports. Each line is "KEY: VALUE", a line that starts with a tab continues the value
 * before it after a line feed, and later lines win.
 */
#pragma once

#include <string.h>

#include "base/buffer.h"

#define IMAGE_SETTINGS "/.sbx-image"
#define SETTING_ENV "env" /* NAME=value */
#define SETTING_WORKDIR "workdir"
#define SETTING_USER "user"

static inline void image_setting_write(struct buffer *out, const char *key, const char *value)
{
        buffer_printf(out, "%s: ", key);
        for (const char *end; (end = strchr(value, '\n')); value = end + 1)
                buffer_printf(out, "%.*s\n\t", (int)(end - value), value);
        buffer_printf(out, "%s\n", value);
}
