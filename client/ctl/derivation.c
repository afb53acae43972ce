/* The syntax is that of rootfs/build-image. */
#include "ctl/derivation.h"

#include <fcntl.h>
#include <regex.h>

#include "base/io.h"
#include "base/limit.h"
#include "base/schema.h"
#include "base/utf8.h"
#include "ctl/request.h"
#include "wire/image_settings.h"

#define BLANKS " \t\r\f\v"

static bool matches(const char *text, const char *pattern, int flags)
{
        regex_t regex;
        if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB | flags) != 0)
                return false;
        bool found = regexec(&regex, text, 0, NULL, 0) == 0;
        regfree(&regex);
        return found;
}

static char *trim(char *text)
{
        text += strspn(text, BLANKS);
        for (size_t size = strlen(text); size > 0 && strchr(BLANKS, text[size - 1]);)
                text[--size] = '\0';
        return text;
}

static int add_words(cJSON *list, char *value, const char *pattern, const char *what, struct error *err)
{
        for (const char *word; (word = strsep(&value, BLANKS));) {
                if (word[0] && !matches(word, pattern, 0))
                        return error_set(err, ERR_INVALID_PARAMS, "'%.100s' is no %s", word, what);
                if (word[0])
                        cJSON_AddItemToArray(list, cJSON_CreateString(word));
        }
        return 0;
}

static int read_from(struct derivation *recipe, char *value, int line, struct error *err)
{
        if (recipe->from || !is_valid_name(value))
                return error_set(err, ERR_INVALID_PARAMS,
                                 "'from' comes once, and names an image of 'sbxctl image list'");
        recipe->from = value;
        return 0;
}

static int read_packages(struct derivation *recipe, char *value, int line, struct error *err)
{
        return add_words(recipe->packages, value, "^[a-z0-9][a-z0-9+.-]+(=[A-Za-z0-9+.:~-]+)?$",
                         "package name; separate names with spaces", err);
}

static int read_pip(struct derivation *recipe, char *value, int line, struct error *err)
{
        return add_words(recipe->pip, value, "^[A-Za-z0-9]([][A-Za-z0-9._,=<>!~*+-]*[]A-Za-z0-9*])?$",
                         "requirement such as numpy or numpy==2.1", err);
}

static int read_run(struct derivation *recipe, char *value, int line, struct error *err)
{
        cJSON *command = json_append_object(recipe->commands);
        json_set_integer(command, "line", line);
        json_set_text(command, "command", value);
        return 0;
}

static int read_lists(struct derivation *recipe, char *value, int line, struct error *err)
{
        recipe->keeps_lists = strcmp(value, "keep") == 0;
        if (!recipe->keeps_lists && strcmp(value, "drop") != 0)
                return error_set(err, ERR_INVALID_PARAMS, "package_lists is 'keep' or 'drop'");
        return 0;
}

static int read_env(struct derivation *recipe, char *value, int line, struct error *err)
{
        if (!matches(value, "^[A-Za-z_][A-Za-z0-9_]*=", 0))
                return error_set(err, ERR_INVALID_PARAMS, "expected 'env: NAME=value'");
        image_setting_write(&recipe->settings, SETTING_ENV, value);
        const char *name = strsep(&value, "=");
        json_set_text(recipe->env, name, value);
        return 0;
}

static int read_workdir(struct derivation *recipe, char *value, int line, struct error *err)
{
        if (value[0] != '/')
                return error_set(err, ERR_INVALID_PARAMS, "workdir must start with '/'");
        image_setting_write(&recipe->settings, SETTING_WORKDIR, value);
        recipe->workdir = value;
        return 0;
}

static int read_user(struct derivation *recipe, char *value, int line, struct error *err)
{
        if (!matches(value, "^[^:[:space:]]+(:[^:[:space:]]+)?$", 0))
                return error_set(err, ERR_INVALID_PARAMS, "user is NAME, UID or either with ':GROUP'");
        image_setting_write(&recipe->settings, SETTING_USER, value);
        return 0;
}

static const struct key {
        const char *name;
        int (*read)(struct derivation *recipe, char *value, int line, struct error *err);
        bool is_verbatim; /* '#' starts no comment */
} keys[] = {
        { "from", read_from },
        { "packages", read_packages },
        { "pip", read_pip },
        { "run", read_run, true },
        { "package_lists", read_lists },
        { SETTING_ENV, read_env, true },
        { SETTING_WORKDIR, read_workdir },
        { SETTING_USER, read_user },
};

static int read_line(struct derivation *recipe, char *value, int line, struct error *err)
{
        if (!value[0] || value[0] == '#')
                return 0;
        if (request_check_text(value, "the line", err) < 0)
                return -EINVAL;
        const char *name = trim(strsep(&value, ":"));
        if (!value || !trim(value)[0])
                return error_set(err, ERR_INVALID_PARAMS, "expected 'KEY: VALUE', such as 'packages: git curl'");

        for (const struct key *key = keys; key < keys + ARRAY_SIZE(keys); key++) {
                if (strcmp(key->name, name) != 0)
                        continue;
                if (!key->is_verbatim)
                        value[strcspn(value, "#")] = '\0';
                return key->read(recipe, trim(value), line, err);
        }
        return error_set(
                err, ERR_INVALID_PARAMS,
                "unknown key '%.100s'; the keys are from, packages, pip, run, package_lists, env, workdir and user",
                name);
}

int derivation_read(struct derivation *recipe, const char *path, struct error *err)
{
        *recipe = (struct derivation){
                .path = path,
                .packages = cJSON_CreateArray(),
                .pip = cJSON_CreateArray(),
                .commands = cJSON_CreateArray(),
                .env = cJSON_CreateObject(),
        };
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
        int r = fd < 0 ? -errno : read_to_end(fd, LIMIT_CONFIG_FILE_BYTES, &recipe->text);
        if (r < 0)
                return error_errno(err, r, "read the recipe '%s'", path);
        if (strlen(buffer_text(&recipe->text)) != recipe->text.size)
                return error_set(err, ERR_INVALID_PARAMS, "%s holds a NUL; save it as UTF-8", path);

        char *rest = (char *)utf8_skip_bom(buffer_text(&recipe->text));
        if (!matches(rest, "^[[:blank:]]*from[[:blank:]]*:", REG_NEWLINE))
                return 0;
        for (int line = 1; rest; line++) {
                if (read_line(recipe, trim(strsep(&rest, "\n")), line, err) < 0) {
                        error_prefix(err, "%s:%d", path, line);
                        return -EINVAL;
                }
        }
        return 0;
}

void derivation_free(struct derivation *recipe)
{
        buffer_free(&recipe->text);
        buffer_free(&recipe->settings);
        cJSON_Delete(recipe->packages);
        cJSON_Delete(recipe->pip);
        cJSON_Delete(recipe->commands);
        cJSON_Delete(recipe->env);
}
