/* The methods on images, and the removal of layers that nothing needs. */
#pragma once

#include "server/call.h"

int method_image_import(struct call *call, struct error *err);
int method_image_export(struct call *call, struct error *err);
int method_image_list(struct call *call, struct error *err);
int method_image_remove(struct call *call, struct error *err);

/* Has the janitor remove a draft. `context` is the server. */
void images_discard(void *context, const char *draft);

/* After an image has been replaced or removed. */
void images_note_change(struct server *server, const char *name);

/* Returns how many layers it gave to the janitor. */
int images_collect(struct server *server);

/* Removes what an earlier daemon left half-made. */
int images_recover(struct server *server, struct error *err);
