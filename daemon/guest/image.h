/* The settings that the image brings: see wire/image_settings.h. */
#pragma once

#include <stdbool.h>

/* Puts its variables in the environment, and makes its working folder. */
void image_load_settings(void);

/* For an exec that names none. */
const char *image_folder(void);
const char *image_user(void); /* NULL for root */

/* Whether the image sets HOME, which then also holds for its user. */
bool image_sets_home(void);
