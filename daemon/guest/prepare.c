#include "guest/prepare.h"

#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "base/limit.h"
#include "guest/image.h"
#include "guest/path.h"
#include "wire/guest.h"

static void make_folders(void)
{
        static const struct {
                const char *path;
                mode_t mode;
        } folders[] = {
                { GUEST_WORKDIR, 0755 },
                { GUEST_WORKDIR "/input", 0755 },
                { GUEST_WORKDIR "/output", 0755 },
                { "/tmp", 01777 },
                { "/etc", 0755 },
        };
        for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
                if (mkdir(folders[i].path, folders[i].mode) == 0)
                        chmod(folders[i].path, folders[i].mode);
}

/* Whether a line gives `name` an IPv4 loopback address. */
static bool has_host(const char *hosts, const char *name)
{
        AUTO_FREE char *copy = strdup(hosts);
        for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
                line[strcspn(line, "#")] = '\0';
                line += strspn(line, " \t");
                if (strncmp(line, "127.", 4) != 0)
                        continue;
                for (const char *word; (word = strsep(&line, " \t\r"));)
                        if (strcmp(word, name) == 0)
                                return true;
        }
        return false;
}

static void add_hosts(void)
{
        static const char path[] = "/etc/hosts";
        struct stat status;
        struct error ignored;
        AUTO_BUFFER struct buffer hosts = { 0 };
        AUTO_BUFFER struct buffer added = { 0 };

        AUTO_CLOSE int read_fd = path_open_file(path, O_RDONLY, &status, &ignored);
        if (read_fd >= 0)
                read_to_end(read_fd, LIMIT_CONFIG_FILE_BYTES, &hosts);
        if (!has_host(buffer_text(&hosts), "localhost"))
                buffer_append_text(&added, "127.0.0.1\tlocalhost\n::1\tlocalhost\n");
        if (!has_host(buffer_text(&hosts), GUEST_HOSTNAME))
                buffer_append_text(&added, "127.0.1.1\t" GUEST_HOSTNAME "\n");
        if (added.size == 0)
                return;

        if (read_fd < 0)
                unlink(path); /* it may be a link that leads nowhere */
        AUTO_CLOSE int fd = path_open_file(path, O_WRONLY | O_CREAT | O_APPEND, &status, &ignored);
        if (fd >= 0 && hosts.size > 0 && hosts.data[hosts.size - 1] != '\n')
                write_all(fd, "\n", 1);
        if (fd >= 0)
                write_all(fd, added.data, added.size);
}

void prepare_image(void)
{
        make_folders();
        add_hosts();
        image_load_settings();
}
