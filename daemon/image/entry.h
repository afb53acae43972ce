/* What of a file may travel in an image's tar. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

/* Overlay attributes would let a layer redirect or hide files; security labels are the host's business. */
static inline bool attribute_is_harmless(const char *name)
{
        return strcmp(name, "security.capability") == 0 ||
               (strncmp(name, "user.", 5) == 0 && strncmp(name, "user.overlay.", 13) != 0);
}

static inline bool type_is_left_out(mode_t mode)
{
        return S_ISCHR(mode) || S_ISBLK(mode) || S_ISSOCK(mode);
}
