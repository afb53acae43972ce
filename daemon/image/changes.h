/* The result of the method `diff`, as fields. */
#pragma once

#include "image/compare.h"

struct changes_request {
        struct comparison comparison;
        size_t patch_bytes;    /* 0 for no patch */
        struct buffer secrets; /* to mask in the patch, for base/mask.h */
};

/* Confines this process for good, to reading the two trees. */
int changes_describe(struct changes_request *request, struct buffer *reply, struct error *err);
