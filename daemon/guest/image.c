#include "guest/image.h"

#include <fcntl.h>

#include "base/fs.h"
#include "base/io.h"
#include "base/limit.h"
#include "guest/path.h"
#include "wire/guest.h"
#include "wire/image_settings.h"

static char *folder;
static char *user;
static bool sets_home;

/* Cuts the next setting out of the text, joining its lines in place. */
static char *next_setting(char **rest)
{
        char *start = *rest, *from = start, *to = start;
        for (; *from && (*from != '\n' || from[1] == '\t'); from += *from == '\n' ? 2 : 1)
                *to++ = *from;
        *rest = *from ? from + 1 : NULL;
        *to = '\0';
        return start;
}

static void apply(char *value)
{
        const char *key = strsep(&value, ":");
        if (!value)
                return;
        value += value[0] == ' ';
        if (strcmp(key, SETTING_WORKDIR) == 0) {
                free(TAKE_PTR(folder));
                if (asprintf(&folder, "%s%s", value[0] == '/' ? "" : "/", value) < 0)
                        folder = NULL;
        } else if (strcmp(key, SETTING_USER) == 0) {
                free(TAKE_VALUE(user, value[0] ? strdup(value) : NULL));
        } else if (strcmp(key, SETTING_ENV) == 0 && strchr(value, '=') && strlen(value) < LIMIT_ENV_VARIABLE_BYTES) {
                const char *name = strsep(&value, "=");
                setenv(name, value, 1);
                sets_home |= strcmp(name, "HOME") == 0;
        }
}

static void apply_all(char *text)
{
        while (text)
                apply(next_setting(&text));
}

void image_load_settings(void)
{
        AUTO_BUFFER struct buffer text = { 0 };
        struct stat status;
        struct error ignored;

        AUTO_CLOSE int fd =
                access(IMAGE_SETTINGS, F_OK) < 0 ? -1 : path_open_file(IMAGE_SETTINGS, O_RDONLY, &status, &ignored);
        if (fd < 0 || read_to_end(fd, LIMIT_IMAGE_SETTINGS_BYTES, &text) < 0)
                return;
        apply_all(text.data);
        if (folder)
                make_folders_at(AT_FDCWD, folder, 0755);
}

const char *image_folder(void)
{
        if (folder && access(folder, F_OK) == 0)
                return folder;
        return access(GUEST_WORKDIR "/", F_OK) == 0 ? GUEST_WORKDIR : "/";
}

const char *image_user(void)
{
        return user;
}

bool image_sets_home(void)
{
        return sets_home;
}
