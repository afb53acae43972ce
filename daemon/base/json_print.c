/*
 * The same text as cJSON_PrintUnformatted gives, straight into a buffer. Every call prints a result and an audit
 * record, and cJSON copies its text twice and sends each number through both printf and scanf.
 */
#include <string.h>

#include "base/hex.h"
#include "base/json.h"

static void print_by_library(struct buffer *out, const cJSON *json)
{
        AUTO_FREE char *text = cJSON_PrintUnformatted(json);
        if (text)
                buffer_append_text(out, text);
        else
                out->failed = true;
}

static void print_escape(struct buffer *out, unsigned char byte)
{
        static const char specials[] = "\"\\\b\f\n\r\t";
        const char *special = strchr(specials, byte);
        char escape[] = "\\u00XX";

        if (special)
                escape[1] = "\"\\bfnrt"[special - specials];
        else
                hex_encode(&byte, 1, escape + strlen("\\u00"));
        buffer_append(out, escape, special ? 2 : strlen(escape));
}

static void print_string(struct buffer *out, const char *text)
{
        buffer_append(out, "\"", 1);
        while (text && *text) {
                size_t plain = 0;
                while ((unsigned char)text[plain] >= ' ' && text[plain] != '"' && text[plain] != '\\')
                        plain++;
                buffer_append(out, text, plain);
                text += plain;
                if (*text)
                        print_escape(out, *text++);
        }
        buffer_append(out, "\"", 1);
}

static void print_members(struct buffer *out, const cJSON *json, bool is_object)
{
        buffer_append(out, is_object ? "{" : "[", 1);
        for (const cJSON *member = json->child; member; member = member->next) {
                if (is_object) {
                        print_string(out, member->string);
                        buffer_append(out, ":", 1);
                }
                json_print(out, member);
                buffer_append(out, ",", member->next != NULL);
        }
        buffer_append(out, is_object ? "}" : "]", 1);
}

static bool is_plain_integer(double number)
{
        return number > -JSON_PLAIN_INTEGER_LIMIT && number < JSON_PLAIN_INTEGER_LIMIT &&
               number == (double)(int64_t)number;
}

void json_print(struct buffer *out, const cJSON *json)
{
        int type = json ? json->type & ~(cJSON_IsReference | cJSON_StringIsConst) : cJSON_Invalid;

        if (type == cJSON_String)
                print_string(out, json->valuestring);
        else if (type == cJSON_Object || type == cJSON_Array)
                print_members(out, json, type == cJSON_Object);
        else if (type == cJSON_Number && is_plain_integer(json->valuedouble))
                buffer_append_integer(out, (int64_t)json->valuedouble);
        else if (type == cJSON_True || type == cJSON_False || type == cJSON_NULL)
                buffer_append_text(out, type == cJSON_True ? "true" : type == cJSON_False ? "false" : "null");
        else
                print_by_library(out, json);
}
