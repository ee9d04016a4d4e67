/* Which stored tensors are weights. The format does not say: exporters store a layer's weights, its running statistics
 * and the constants of its formulas alike. Each file here gathers one kind of evidence, and choose.c weighs it. */
#pragma once
#include "frontend/onnx/model.h"

/* ---- statements.c: what the exporter has written down ---- */

typedef struct statements {
    bool by_pytorch;
    bool lists_trained; /* the file has "kiln.trained", so all other tensors are fixed */
    name_table trained; /* the names in that list */
    name_table members; /* by PyTorch's names for parameters and buffers */
    name_table placeholders;
} statements;

/* A parameter or buffer of the module that was exported. */
typedef struct member {
    const char *name;
    bool is_parameter;
} member;

statements onnx_read_statements(kn_onnx *model);
/* Sets the tensor's `statement` and `member`. */
void onnx_look_up_statement(kn_onnx *model, const statements *said, onnx_tensor *t);
/* Cuts the next line off a text, as a copy; NULL at its end. */
char *onnx_next_line(arena *a, const char **text);

/* ---- merged.c ---- */

/* Gives each of the tensors that PyTorch has stored as one, only because they were equal, an initialiser again. */
void onnx_split_merged(kn_onnx *model, const statements *said);
/* A tensor that the file does not hold as such, and that saving puts before `node`; see onnx_tensor. */
onnx_tensor *onnx_add_tensor_at(kn_onnx *model, kn_tensor values, const onnx_node *node, int input);

/* ---- uses.c ---- */

enum {
    USED_AS_WEIGHT = 1,     /* of a product, convolution, norm or recurrent layer */
    USED_AS_TABLE = 2,      /* that Gather reads */
    USED_IN_LAYER = 4,      /* as the bias or gain of a layer that is spelled out in simpler ops */
    USED_THROUGH_CURVE = 8, /* by Exp, Softplus or the like, which keep a learnt value within a range */
    USED_AS_EXPONENT = 16,
    USED_AS_OPTION = 32,  /* where a setting is usual, but a learnt value possible */
    USED_AS_SETTING = 64, /* where only a setting makes sense */
    USED_AS_STATISTIC = 128,
    USED_WITH_INTEGERS = 256, /* in arithmetic on quantised values */
    USED_FOR_BLOCKS = 512     /* as a scale or zero point for each block, of which there are about as many as weights */
};

/* Lists the tensors that have names in model->named, each with its `uses` and `users`. */
void onnx_survey_uses(kn_onnx *model);

/* ---- names.c ---- */

typedef enum name_meaning {
    NAME_SAYS_NOTHING,
    NAME_OF_LITERAL, /* an exporter's, for a number in the source */
    NAME_OF_BUFFER,
    NAME_OF_FACTOR, /* "scale", "alpha": a weight if a module stores it as a single number */
    NAME_OF_WEIGHT
} name_meaning;

name_meaning onnx_meaning_of_name(const onnx_tensor *t);
/* "onnx::MatMul_7", "val_5" or "12", as opposed to a name that the model's author chose. */
bool onnx_is_generated_name(const char *name);

/* ---- values.c ---- */

bool onnx_is_uniform(const kn_tensor *t);
/* Whether it holds minus infinity or a stand-in for it. */
bool onnx_hides_scores(const kn_tensor *t);
/* Whether it holds more than two different values, so that another tensor is not equal to it by chance. */
bool onnx_is_varied(const kn_tensor *t);
bool onnx_is_triangle(const kn_tensor *t);
/* Whether it is not uniform, and yet a pattern: of two values, the same backwards but for signs, or its own transpose.
 */
bool onnx_is_pattern(const kn_tensor *t);
bool onnx_is_sinusoid(const kn_tensor *t);
/* Whether it is one part, repeated along the first of three or more axes. */
bool onnx_is_repeated(const kn_tensor *t);
/* Whether `copy` holds the values of `original` or of its transpose, rounded to its own type. */
bool onnx_holds_copy(const kn_tensor *copy, const kn_tensor *original, bool transposed);

/* ---- copies.c ---- */

/* Sets `copy_of` for each weight that is tied to an earlier one, or may be. */
void onnx_find_copies(kn_onnx *model, const statements *said);
