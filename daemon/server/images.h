/*
 * The methods on images, and the removal of layers that nothing needs. Root's images are shared. A member's are
 * private: nobody else finds them by name, and their layers count against that member's quota.
 */
#pragma once

#include "server/sandbox.h"

int method_image_import(struct call *call, struct error *err);
int method_image_export(struct call *call, struct error *err);
int method_image_list(struct call *call, struct error *err);
int method_image_remove(struct call *call, struct error *err);

/* Has the janitor remove a draft. `context` is the server. */
void images_discard(void *context, const char *draft);

/* Whether the user may have an image of that name. */
int images_check_room(const struct user *owner, const char *name, struct error *err);

/* Names an image whose layers are in the store, in place of its owner's last one of that name. */
int images_publish(struct server *server, struct image *image, struct error *err);

/* Sets the blueprint's image and layers from the call's parameter `image`, if its profile may have them. */
int image_draw(const struct call *call, struct blueprint *blueprint, struct error *err);

/* Returns how many layers it gave to the janitor. */
int images_collect(struct server *server);

/* Removes what an earlier daemon left half-made. */
int images_recover(struct server *server, struct error *err);

/* As the daemon exits. */
void images_close(struct server *server);
