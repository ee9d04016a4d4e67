#include "chat.h"
#include "support.h"
#include <stdlib.h>

typedef struct layout {
    const char *before_role, *after_role, *end, *after_end;
} layout;

static const layout layouts[] = {{"<|im_start|>", "\n", "<|im_end|>", "\n"},                          /* ChatML */
                                 {"<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", ""}}; /* Llama 3 */

static const layout *layout_of(const tokenizer *t) {
    for (int i = 0; i < COUNT(layouts); i++)
        if (tokenizer_added(t, layouts[i].before_role) >= 0) return &layouts[i];
    fail("--chat needs a model with the token <|im_start|> or <|start_header_id|>; write other layouts in the prompt");
}

static char *turn_of(const layout *l, const char *role, const char *text) {
    return text ? text_of("%s%s%s%s%s%s", l->before_role, role, l->after_role, text, l->end, l->after_end)
                : allocate(1, 1);
}

char *lay_out_chat(const tokenizer *t, const char *system, const char *message, int32_t *end) {
    const layout *l = layout_of(t);
    *end = tokenizer_added(t, l->end);

    char *preface = turn_of(l, "system", system), *question = turn_of(l, "user", message);
    char *text = text_of("%s%s%sassistant%s", preface, question, l->before_role, l->after_role);
    free(preface);
    free(question);
    return text;
}
