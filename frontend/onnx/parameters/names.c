/* What a tensor's name says about it, by the habits of PyTorch, Keras, TensorFlow and Paddle. Only the end of a path
 * counts, since the rest names layers, and of that the last word that is known: "mask_token", but "weight_mask". */
#include "frontend/onnx/parameters/evidence.h"
#include "runtime/host/locale.h"
#include <string.h>

enum { LONGEST = 96 };

/* Words and phrases, in the form of `words_of`, with commas between them. */
static const char weight_words[] =
    "weight,weights,bias,biases,kernel,gain,token,tokens,emb,embed,embedding,embeddings,original";
static const char weight_phrases[] = "layer scale,logit scale";
static const char norm_words[] = "gamma,beta";
static const char factor_words[] =
    "scale,scaling,alpha,lambda,temperature,temp,tau,gate,slope,shift,offset,power,exponent";
static const char buffer_words[] =
    "running,moving,mean,means,var,variance,std,stds,stddev,eps,epsilon,min,max,count,mask,freq,freqs,cos,sin,cached,"
    "cache,pe,window,basis,filt,fb,fbank,filterbank,mel,dft,dct,fft,stft,anchor,anchors,grid,stride,strides,zero,index,"
    "coords,adj,adjacency,buffer";
static const char buffer_phrases[] = "masked bias,pos weight,class weight,class weights,loss weight,weight u,alibi,"
                                     "sinusoid,sinusoidal,sincos,fixed,frozen";
static const char filter_names[] = "blur,gauss,gaussian,sobel,laplace,laplacian";

static bool is_letter(char c) { return is_upper(c) || is_lower(c); }

/* "BiasAdd_1" as " bias add ". A long name loses its start. */
static void words_of(const char *start, const char *end, char words[2 * LONGEST + 3]) {
    if (end - start > LONGEST) start = end - LONGEST;
    char *to = words;
    *to++ = ' ';
    for (const char *at = start; at < end; at++) {
        bool parts = !is_letter(*at) || (is_upper(*at) && at > start && is_lower(at[-1]));
        if (parts && to[-1] != ' ') *to++ = ' ';
        if (is_letter(*at)) *to++ = to_lower(*at);
    }
    if (to[-1] != ' ') *to++ = ' ';
    *to = 0;
}

/* The last part of a path that has words, which ":0", ".3" and TensorFlow's "/read" have not. */
static void last_words_of(const char *name, char words[2 * LONGEST + 3]) {
    for (const char *end = name + strlen(name), *start = end;; end = --start) {
        while (start > name && !strchr("./", start[-1])) start--;
        words_of(start, end, words);
        if (start == name || (strcmp(words, " ") != 0 && strcmp(words, " read ") != 0)) return;
    }
}

/* Where the last of the listed words or phrases starts, from 1; or 0. */
static int place_of(const char *words, const char *list) {
    int last = 0;
    for (size_t length; (length = strcspn(list, ",")); list += length + (list[length] == ','))
        for (const char *space = words; (space = strchr(space, ' ')); space++)
            if (strncmp(space + 1, list, length) == 0 && space[length + 1] == ' ')
                last = (int)max64(last, space + 1 - words);
    return last;
}

bool onnx_is_generated_name(const char *name) {
    return !name[strspn(name, "0123456789")] || *name == '/' || strncmp(name, "onnx::", 6) == 0 ||
           strncmp(name, "val_", 4) == 0 || strncmp(name, "const_fold", 10) == 0 || strncmp(name, "_v_", 3) == 0;
}

/* tf2onnx names a variable after the op that reads it. Those of these layers may be statistics. */
static bool is_keras_variable(const char *name) {
    return strstr(name, "ReadVariableOp") && !strstr(name, "batch_normalization") && !strstr(name, "/normalization");
}

/* "w", "b1", "W_out", and Paddle's "linear_0.w_0". In a Constant node, a letter alone is too little. */
static bool starts_with_letter_of_weight(const onnx_tensor *t, const char *words) {
    return place_of(words, "w,b") == 1 && (!t->in_node || strchr(t->tensor.name, '.'));
}

name_meaning onnx_meaning_of_name(const onnx_tensor *t) {
    const char *name = t->tensor.name;
    char words[2 * LONGEST + 3], path[2 * LONGEST + 3];
    last_words_of(name, words);
    words_of(name, name + strlen(name), path);

    if (place_of(words, "constant")) return NAME_OF_LITERAL;
    if (is_keras_variable(name)) return NAME_OF_WEIGHT;
    if (place_of(words, buffer_phrases) || (place_of(path, filter_names) && !place_of(words, "weight,bias")))
        return NAME_OF_BUFFER;
    if (place_of(words, weight_phrases)) return NAME_OF_WEIGHT;

    int weight = (int)max64(place_of(words, weight_words), starts_with_letter_of_weight(t, words));
    int factor = place_of(words, factor_words), buffer = place_of(words, buffer_words);
    int *norm = kn_shape_size(t->tensor.shape) == 1 && !strchr(name, '/') ? &factor : &weight;
    *norm = (int)max64(*norm, place_of(words, norm_words));

    if (weight && (weight > max64(factor, buffer) || t->uses & USED_AS_WEIGHT)) return NAME_OF_WEIGHT;
    return buffer ? NAME_OF_BUFFER : factor ? NAME_OF_FACTOR : NAME_SAYS_NOTHING;
}
