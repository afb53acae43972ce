/* A sandbox's disk is a sparse ext4 image on a loop device: a hard cap on any host file system. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Makes the image `name`, all holes, and returns it open. */
int disk_create(int folder_fd, const char *name, int64_t bytes, struct error *err);

/* Whether the state folder's disk can spare `bytes`, and then still has its reserve. */
int disk_check_room(int state_fd, int64_t bytes, int64_t reserve_bytes, struct error *err);

/* Gives a new image all its blocks. They stay only if it is mounted without `discard`. */
int disk_preallocate(int state_fd, int image_fd, int64_t bytes, int64_t reserve_bytes, struct error *err);

/* Returns the loop device, which detaches itself once it is neither open nor mounted. */
int disk_attach(int image_fd, char device[32], struct error *err);

/*
 * Copies a template of that size onto the device; a durable one has a journal. Not into the image beforehand: attaching
 * syncs the image, and ext4 would have to read back what the device's cache can simply hold.
 */
int disk_format(int state_fd, int device_fd, int64_t bytes, bool durable, struct error *err);

/* Of a mounted device. */
void disk_prefetch_little(const char *device);
