/* The read-only layers under an overlay. */
#pragma once

#include "base/error.h"
#include "base/limit.h"
#include "wire/frame.h"

/* Its strings are borrowed. */
struct stack {
        const char *paths[LIMIT_LAYERS + 1]; /* the top first; one more may be on its way to being flattened */
        size_t count;
};

/* The value of overlayfs's lowerdir. The kernel takes at most 255 bytes, so each layer's mount has a number as name. */
struct lower_option {
        char text[256];
};

/* Reads the repeated field `layers`. */
void stack_read(struct stack *stack, struct fields fields);

/* Mounts the layers in the working folder. With a `userns_fd` other than -1, they are idmapped through it. */
int stack_attach(const struct stack *stack, int userns_fd, struct lower_option *option, struct error *err);

/* Makes the working folder an empty one, in a mount namespace that ends with this process. Start in the workshop. */
int stack_enter_bench(struct error *err);

/* A detached, read-only view of the layers together. May move this process into a mount namespace of its own. */
int stack_mount_view(const struct stack *stack, struct error *err);
