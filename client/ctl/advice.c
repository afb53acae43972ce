#include "ctl/advice.h"

#include <string.h>

#include "base/io.h"

enum {
        WORD_MAX = 64,
        TYPING_MISTAKES_MAX = 2,
};

struct habit {
        const char *words; /* each between spaces */
        const char *advice;
};

static const struct habit command_habits[] = {
        { " load import ", "bring an image in with 'sbxctl image import NAME PATH'" },
        { " start restart ", "a sandbox runs from 'sbxctl create' until 'sbxctl destroy'" },
        { " stop kill ", "end a sandbox with 'sbxctl destroy', or a background job with 'sbxctl job stop'" },
        { " attach ", "open a terminal in a sandbox with 'sbxctl shell SANDBOX'" },
        { " top ", "try 'sbxctl exec SANDBOX ps aux' or 'sbxctl stats'" },
        { " container ", "leave that word out, as in 'sbxctl list'" },
        { " system ", "try 'sbxctl info' or 'sbxctl prune'" },
        { " volume ", "mount a host folder with 'sbxctl run --mount', and bring files back with --output" },
};

static const struct habit flag_habits[] = {
        { " -d --detach ", "'sbxctl create --name NAME' makes a sandbox that stays, and \"sbxctl bash NAME 'COMMAND "
                           "&'\" starts a background job in it" },
        { " --network --net -p --publish --dns ", "the profile decides the network; see 'sbxctl policy list'" },
        { " --privileged --cap-add --cap-drop --security-opt --device --gpus ",
          "the profile decides what a sandbox may do; see 'sbxctl policy show'" },
        { " --entrypoint ", "an image has no entry point; give the whole command after '--'" },
        { " --format ", "use --json, and pick fields with jq" },
        { " --pids-limit ", "use --pids" },
        { " --memory-swap ", "--memory bounds memory and swap together" },
        { " --tmpfs ", "'--storage memory' keeps all of a sandbox's files in memory" },
        { " -H --host ", "use --socket PATH" },
};

/* The candidate so far that needs the fewest edits. */
struct nearest {
        const char *word;
        const char *best;
        size_t edits;
};

static const char *habit_find(const struct habit *habits, size_t count, const char *word)
{
        char spaced[WORD_MAX + 2];
        if (FORMAT(spaced, " %s ", word) < 0)
                return NULL;
        for (size_t i = 0; i < count; i++)
                if (strstr(habits[i].words, spaced))
                        return habits[i].advice;
        return NULL;
}

/* Levenshtein's distance, over the first WORD_MAX bytes of `typed`. */
static size_t count_edits(const char *typed, const char *candidate)
{
        size_t size = strnlen(typed, WORD_MAX);
        size_t row[WORD_MAX + 1];

        for (size_t i = 0; i <= WORD_MAX; i++)
                row[i] = i;
        for (; *candidate; candidate++) {
                size_t diagonal = row[0]++;
                for (size_t i = 1; i <= size; i++) {
                        size_t replaced = diagonal + (typed[i - 1] != *candidate);
                        diagonal = row[i];
                        row[i] = MIN(replaced, MIN(row[i], row[i - 1]) + 1);
                }
        }
        return row[size];
}

static void nearest_consider(struct nearest *nearest, const char *candidate)
{
        size_t edits = count_edits(nearest->word, candidate);
        if (edits > TYPING_MISTAKES_MAX || edits >= strlen(candidate) || (nearest->best && edits >= nearest->edits))
                return;
        nearest->best = candidate;
        nearest->edits = edits;
}

void advise_on_command(char *const *words, struct error *err)
{
        bool has_verb = command_group_exists(words[0]) && words[1];
        const char *advice = habit_find(command_habits, ARRAY_SIZE(command_habits), words[has_verb]);
        char typed[2 * WORD_MAX];
        struct nearest nearest = { typed };

        FORMAT(typed, "%s%s%s", words[0], has_verb ? " " : "", has_verb ? words[1] : "");
        for (const struct command *const *command = commands; *command; command++)
                if ((*command)->summary)
                        nearest_consider(&nearest, (*command)->name);

        if (advice)
                error_format(err, ERR_INVALID_PARAMS, "there is no command '%s'; %s", typed, advice);
        else if (nearest.best)
                error_format(err, ERR_INVALID_PARAMS, "there is no command '%s'; did you mean '%s'?", typed,
                             nearest.best);
        else
                error_format(err, ERR_INVALID_PARAMS, "there is no command '%s'; see 'sbxctl --help'", typed);
}

void advise_on_flag(const struct command *command, const char *word, struct error *err)
{
        const struct flag *flags[FLAGS_MAX];
        size_t count = command_flags(command, flags);
        char typed[WORD_MAX];

        FORMAT(typed, "%.*s", (int)strcspn(word, "="), word);
        const char *advice = habit_find(flag_habits, ARRAY_SIZE(flag_habits), typed);
        struct nearest nearest = { typed + strspn(typed, "-") };
        for (size_t i = 0; i < count && strlen(nearest.word) > TYPING_MISTAKES_MAX; i++)
                nearest_consider(&nearest, flags[i]->name);

        if (advice)
                error_format(err, ERR_INVALID_PARAMS, "there is no option %s; %s", typed, advice);
        else if (nearest.best)
                error_format(err, ERR_INVALID_PARAMS, "there is no option %s; did you mean --%s?", typed, nearest.best);
        else
                error_format(err, ERR_INVALID_PARAMS, "there is no option %s; see 'sbxctl %s%s--help'", typed,
                             command ? command->name : "", command ? " " : "");
}
